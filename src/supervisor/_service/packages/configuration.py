"""Changes a package's settings, by a promotion of the version that is already active.

So the new settings are tried in a new generation while the old one serves, no call fails, and they
are stored only if that generation comes up. With no active version there is nothing to try them on,
and they are stored as they are.
"""

import dataclasses
import json
from typing import Any

from supervisor._api import settings as api
from supervisor._common import checks, codes
from supervisor._common.limits import SETTINGS_BYTES, check_size
from supervisor._service.handlers import RequestContext, RunsAs, implements
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.package import Package
from supervisor._service.packages.promotion import Promotion
from supervisor._service.storage import ChangeTerms
from supervisor._service.workers import Generation
from supervisor._store import PackageState, Settings
from supervisor.errors import SupervisorError

_KEY_CHARACTERS = 100


class SettingsOperations:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @implements(api.ConfigureRequest, RunsAs.CHANGE)
    async def configure(
        self, request: api.ConfigureRequest, context: RequestContext
    ) -> api.PackageSettings:
        terms = ChangeTerms(context.caller.actor, request.reason, request.token)
        package = self._catalog.get_or_add(request.package)
        return await _Reconfiguration(self._catalog, package, terms, request).change()


class _Reconfiguration(Promotion):
    """It takes the steps one by one, and needs no gate: the version is the same."""

    kind = "configured"

    def __init__(
        self, catalog: Catalog, package: Package, terms: ChangeTerms, request: api.ConfigureRequest
    ) -> None:
        super().__init__(package, catalog.gate, terms)
        self._request = request
        self._new = Settings()

    async def change(self) -> api.PackageSettings:
        package, store, name = self.package, self.store, self.package.name
        warnings, jobs = _warnings_about_secrets(self._request.secrets), []
        async with package.changing():
            await store.check_holds(name, self.terms)
            old = package.state
            self._new = _changed(old.settings, self._request)
            missing = [key for key in self._request.unset if key not in old.settings.encoded]
            warnings += [f"{name} had no setting {key!r} to unset." for key in missing]
            if self._new != old.settings:
                await store.run(store.blocking.make_private)
                if old.digest:
                    candidate = await self.start_candidate(old.digest)
                    if (ending_jobs := await self.commit(candidate)) is None:
                        raise await self._refusal(candidate)
                    warnings, jobs = [*warnings, *self._warnings(candidate)], ending_jobs
                else:
                    await self._store_untried()
                    warnings.append(f"{name} has no version yet. Its first will check these.")
            return api.PackageSettings(name, package.state.settings.shown(), jobs, warnings)

    def settings(self) -> Settings:
        return self._new

    def state_after(self, candidate: Generation, details: dict[str, Any]) -> PackageState:
        return dataclasses.replace(
            self.package.state, unavailable=None, settings=candidate.settings
        )

    def details(self) -> dict[str, Any]:
        """The keys alone. A later version may declare any of the values secret."""
        request = self._request
        return {"set": sorted({*request.values, *request.secrets}), "unset": sorted(request.unset)}

    async def _store_untried(self) -> None:
        package, rows = self.package, self._new.statements(self.package.name)
        await self.store.record_change(
            self.kind, package.name, None, self.terms, details=self.details(), also=rows
        )
        package.install(dataclasses.replace(package.state, settings=self._new), None)

    def _warnings(self, candidate: Generation) -> list[str]:
        request, declared, warnings = self._request, candidate.declared_keys, []
        for key in (*request.values, *request.secrets):
            if declared is not None and key not in declared:
                hint = checks.suggest(key, declared, "settings") if declared else ""
                warnings.append(
                    f"{key!r} is stored, but the active version does not declare it, and so does "
                    f"not get it. {hint}".rstrip()
                )
            elif key in request.values and key in candidate.settings.secret_keys:
                warnings.append(
                    f"{key!r} is a secret. Next time use `--secret {key}`, which keeps the value "
                    "off the command line."
                )
        return warnings

    async def _refusal(self, candidate: Generation) -> SupervisorError:
        """Unlike a rejection, it counts nothing against the version."""
        name, digest, failure = self.package.name, candidate.digest, candidate.failure
        assert failure
        if failure.kind in ("host", "crowded"):
            message = f"The settings could not be tried, and {name} keeps its old ones"
            return SupervisorError(failure.code, f"{message}: {failure.cause}")
        note = await self.record_rejection(digest, failure, kind="settings_rejected")
        return SupervisorError(
            codes.INVALID_ARGUMENT if failure.kind == "settings" else codes.CANDIDATE_REJECTED,
            f"{name} did not start with those settings, and keeps its old ones: "
            f"{failure.cause}{note}",
            package=name,
            digest=digest,
        )


def _warnings_about_secrets(secrets: dict[str, str]) -> list[str]:
    """A secret is never shown, so its owner could not find a space that was pasted with it."""
    return [
        f"The secret {key!r} begins or ends with white space, which is kept as part of it."
        for key, value in secrets.items()
        if value != value.strip()
    ]


def _changed(old: Settings, request: api.ConfigureRequest) -> Settings:
    seen = set()
    for key in (*request.values, *request.secrets, *request.unset):
        if not (isinstance(key, str) and key.isidentifier() and len(key) <= _KEY_CHARACTERS):
            raise checks.invalid(f"{key!r:.120} cannot name a setting: use the name of a field.")
        if key in seen:
            raise checks.invalid(f"The setting {key!r} is named twice. Say one thing of it.")
        seen.add(key)
    encoded = {key: value for key, value in old.encoded.items() if key not in seen}
    encoded |= {key: json.dumps(each) for key, each in (request.values | request.secrets).items()}
    size = sum(len(key) + len(value) for key, value in encoded.items())
    check_size("The size of the settings", size, SETTINGS_BYTES, "Keep large data in a file.")
    return Settings(encoded).with_secret_keys([*old.secret_keys, *request.secrets])
