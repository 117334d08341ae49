"""A package's settings and secrets."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from supervisor._api.base import Request, Requester, method
from supervisor._api.records import Record, optional
from supervisor._common.arguments import encode_arguments
from supervisor._common.checks import invalid
from supervisor._common.documents import Document


class PackageSettings(Record):
    """The values that are stored for a package. Asterisks stand in for each secret."""

    package: str
    settings: Document
    ending_jobs: list[str] = optional(default=[])
    warnings: list[str] = optional(default=[])


class SettingsRequest(Request[PackageSettings], op="settings"):
    package: str


class ConfigureRequest(Request[PackageSettings], op="configure"):
    package: str
    values: Document
    secrets: dict[str, str]
    unset: list[str]
    reason: str | None = None
    token: str | None = None


class SettingsMethods(Requester):
    @method
    async def config(
        self,
        package: str,
        values: Mapping[str, Any] | None = None,
        *,
        secrets: Mapping[str, str] | None = None,
        unset: Sequence[str] = (),
        reason: str | None = None,
        token: str | None = None,
    ) -> PackageSettings:
        """Change a package's settings, if any are given, and return all that it has.

        `values` are JSON values, and a string is read by the type of its field. `secrets` are never
        shown again. The active version starts anew with the result. If that does not fit its class
        (`INVALID_ARGUMENT`), or it does not start (`CANDIDATE_REJECTED`), the old settings stay.
        """
        if not (values or secrets or unset):
            return await self._request(SettingsRequest(package))
        if not (isinstance(values, Mapping | None) and isinstance(secrets, Mapping | None)):
            raise invalid("Give values and secrets as mappings, from each key to its value.")
        if not all(isinstance(secret, str) for secret in (secrets or {}).values()):
            raise invalid("A secret must be a string.")  # the usual message would quote it
        as_json = json.loads(encode_arguments(values))
        keys: Any = unset
        return await self._request(
            ConfigureRequest(package, as_json, dict(secrets or {}), keys, reason, token)
        )
