"""Record in a lock exactly which base it is for.

The docker SDK takes a fifth of a warm lock's time to import, so it is imported where it is used.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from envsmith.context import Context
from envsmith.errors import UnfinishedError
from envsmith.findings import Finding, finding
from envsmith.model.lock import BasePin, Lock
from envsmith.model.request import Request
from envsmith.model.target import Release
from envsmith.oci.layout import LAYOUT_PREFIX, read_layout
from envsmith.oci.references import Reference
from envsmith.oci.rootfs import BaseFacts, inspect_base


@dataclass(frozen=True)
class LocalBase:
    """A base in a layout or in the engine, which can be looked into while locking."""

    pin: BasePin
    facts: BaseFacts

    def fit(self, request: Request, usual_python: Release) -> Request:
        """Fill in the Python and glibc that the request leaves open."""
        pythons = self.facts.pythons
        python = usual_python if usual_python in pythons else next(iter(pythons), None)
        return Request(python=python, glibc=self.facts.glibc).overlaid(request)


def read_local_base(name: str | None, machine: str, context: Context) -> LocalBase | None:
    if name is None:
        return None
    if name.startswith(LAYOUT_PREFIX):
        image = read_layout(name, machine)
        return LocalBase(BasePin(name, image.digest, "layout"), inspect_base(image, context.cache))
    from envsmith.oci.engine import Engine

    reference = Reference.parse(name)
    engine = Engine.if_present()
    engine_id = engine.find(name) if engine else None
    if engine is None or engine_id is None:
        return None
    context.progress.step(f"Reading the base {name}")
    # An image that was pulled can be pulled again elsewhere, which its id would not allow.
    pulled = engine.registry_digest(engine_id, reference)
    if engine.traits.has_containerd_store and not pulled:
        # There a pulled image's id is its digest, so only the registry can tell the two apart.
        pulled = engine_id if _is_served(replace(reference, digest=engine_id), context) else None
    pin = BasePin(name, pulled) if pulled else BasePin(name, engine_id, "engine")
    return LocalBase(pin, inspect_base(engine.export(engine_id, context.cache), context.cache))


def _is_served(reference: Reference, context: Context) -> bool:
    from envsmith.oci.registry import Repository

    with suppress(UnfinishedError):
        if reference.is_allowed(context.sources):
            repository = Repository.for_reading(reference, context.sources)
            return repository.find_manifest(str(reference.digest)) is not None
    return False


def pin_base(lock: Lock, local: LocalBase | None, keep: Lock | None, context: Context) -> Lock:
    name = lock.base.reference
    if local:
        return replace(lock, base=local.pin)
    if keep and keep.base.reference == name and keep.base.digest:
        return replace(lock, base=keep.base)
    message = f"the base {name} is not pinned, because dockerhub is not an allowed source"
    unpinned = _noted(lock, finding("base-unpinned", message, severity="note"))
    if lock.request.base is None and "dockerhub" not in context.sources:
        return unpinned
    from envsmith.oci.registry import RegistryRefusedError, current_digest

    reference = Reference.parse(name)
    if not reference.digest and not reference.is_allowed(context.sources):
        return unpinned
    try:
        return replace(lock, base=BasePin(name, current_digest(reference, context.sources)))
    except UnfinishedError as error:
        # Registries say either of a name that is misspelt.
        if (
            lock.request.base
            and isinstance(error, RegistryRefusedError)
            and error.status in (401, 404)
        ):
            raise
        message = f"{error}, so the base is not pinned; each later `envsmith lock` tries again"
        note = replace(
            error.findings[0], cause="source-unreachable", severity="warning", message=message
        )
        return replace(_noted(lock, note), degraded=True)


def _noted(lock: Lock, note: Finding) -> Lock:
    return replace(lock, notes=(*lock.notes, note))
