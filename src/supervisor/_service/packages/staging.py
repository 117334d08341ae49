"""Makes a version of what an author has sent: checks it, locks its dependencies, and stores it."""

import dataclasses

from supervisor._api.packages import Staged
from supervisor._common import bundle, codes
from supervisor._common.manifest import Manifest, manifest_of
from supervisor._common.names import check_name
from supervisor._common.version_source import contents_of
from supervisor._service.handlers import RequestContext
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.warnings import warnings_about_source
from supervisor._service.workers import RuntimeHost, asker_of
from supervisor._store import lock_index
from supervisor.errors import SupervisorError


async def stage(
    catalog: Catalog, name: str, source: bytes, context: RequestContext, *, upgrade: bool
) -> Staged:
    store, actor = catalog.host.store, context.caller.actor
    check_name("package", name)
    contents, manifest = await locked(catalog.host, name, source, context, upgrade=upgrade)
    digest = await store.run(store.blocking.stage, name, contents.encode(), actor)
    catalog.get_or_add(name)
    store.log("staged", package=name, digest=digest, actor=actor)
    return Staged(name, digest, await store.run(warnings_about_source, name, contents, manifest))


async def locked(
    host: RuntimeHost, name: str, source: bytes, context: RequestContext, *, upgrade: bool = False
) -> tuple[bundle.Contents, Manifest]:
    """The version that this source becomes.

    Unless `upgrade`, it starts from an earlier lock, which stays if it has the same requirements.
    That is the lock that a bundle brings, or else the one that these very files had when they were
    last staged, or else the one that was staged last.
    """
    store = host.store

    def read() -> tuple[bundle.Contents, Manifest, bytes | None]:
        contents = contents_of(source)
        manifest, database = manifest_of(contents), store.blocking.database
        if upgrade or not manifest.dependencies:
            return contents, manifest, None
        earlier = (
            contents.lock
            or lock_of(lock_index.version_of_source(database, name, contents))
            or lock_of(lock_index.latest_version(database, name))
        )
        return contents, manifest, earlier

    def lock_of(digest: str | None) -> bytes | None:
        try:
            return bundle.decode(store.blocking.load(name, digest)).lock if digest else None
        except SupervisorError as error:
            if error.code != codes.STATE_CORRUPT:  # staging again is how damage is mended
                raise
            return None

    contents, manifest, earlier = await store.run(read)
    lock = await host.environments.lock(manifest, earlier, asker_of(context))
    return dataclasses.replace(contents, lock=lock), manifest
