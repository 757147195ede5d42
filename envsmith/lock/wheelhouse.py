"""Share compiled wheels through a wheelhouse: `build` puts them in, and `lock` pins them."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from envsmith.context import Context
from envsmith.findings import Finding, finding
from envsmith.model.lock import Artifact, Lock, LockedPackage
from envsmith.model.lockfile import comparable
from envsmith.model.wheel_identity import build_tag, wheelhouse_folder
from envsmith.util.files import atomic_file


def with_shared_wheels(
    lock: Lock, old: Lock | None, context: Context, *, looks_for_more: bool
) -> Lock:
    """Pin compiled wheels from the wheelhouse. An existing pin stays if its build is the same."""
    wheelhouse = lock.request.wheelhouse
    if not wheelhouse:
        return lock
    pins = {}
    if old and comparable(old.request).get("wheelhouse") == comparable(lock.request)["wheelhouse"]:
        pins = {build_tag(old, p): p.compilation.wheel for p in old.packages if p.compilation}

    def pinned(package: LockedPackage) -> LockedPackage:
        recipe, work = package.source_build, package.compilation
        if recipe is None or work is None:
            return package
        tag = build_tag(lock, package)
        wheel = pins.get(tag)
        if wheel is None and looks_for_more:
            wheel = _find(package.name, tag, wheelhouse, context)
        compilation = replace(work, wheel=wheel)
        return replace(package, source_build=replace(recipe, compilation=compilation))

    return replace(lock, packages=tuple(map(pinned, lock.packages)))


def _find(name: str, tag: str, wheelhouse: str, context: Context) -> Artifact | None:
    from envsmith.sources.download import hashed  # Slow to import.
    from envsmith.sources.pages import page_links, project_links

    client, folder = (
        context.remote.client,
        wheelhouse_folder(wheelhouse),
    )
    links = None if folder else project_links(client, wheelhouse, name, "url")
    address = folder.absolute().as_uri() if folder else f"{wheelhouse.rstrip('/')}/"
    for link in links or page_links(client, address, "url") or ():
        if link.name == name and f"-{tag}-" in link.filename and not link.is_yanked:
            wheel = hashed(link, client, context.cache, context.progress)
            # A folder lies elsewhere on each machine.
            return replace(wheel, url="") if wheel and folder else wheel
    return None


def share(wheel: Path, name: str, wheelhouse: str) -> Finding:
    """Copy a wheel into the wheelhouse. An existing one stays, since a lock may pin its hash."""
    folder = wheelhouse_folder(wheelhouse)
    pin = "`envsmith lock` to pin it, and build again for the digest that others will get."
    if folder is None:
        message, fix = f"{wheel} is not yet shared", f"Upload it to {wheelhouse}. Then run {pin}"
    else:
        message, fix = f"{folder / wheel.name} is shared, but not yet pinned", f"Run {pin}"
        if not (folder / wheel.name).exists():
            with wheel.open("rb") as source, atomic_file(folder / wheel.name) as copy:
                shutil.copyfileobj(source, copy)
    return finding("wheel-unpinned", message, severity="note", fix=fix, packages=[name])
