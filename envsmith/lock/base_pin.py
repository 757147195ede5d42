"""Record in a lock exactly which base it is for.

The docker SDK takes a fifth of a warm lock's time to import, so it is imported where it is used.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from envsmith.analysis.system import System
from envsmith.context import Context
from envsmith.errors import UnfinishedError
from envsmith.findings import Finding, finding
from envsmith.model.lock import BasePin, Lock
from envsmith.model.request import Request
from envsmith.model.target import Release, Target
from envsmith.oci.layout import LAYOUT_PREFIX, read_layout
from envsmith.oci.references import Reference
from envsmith.oci.rootfs import BaseFacts, inspect_base


@dataclass(frozen=True)
class KnownBase:
    """What is known of the base image before resolving. It is empty for one in a registry."""

    # These two for a base in a layout or in Docker.
    pin: BasePin | None = None
    facts: BaseFacts | None = None
    # Its libraries, for the checks, and the digest of the image that they are from.
    system: System | None = None
    system_digest: str | None = None

    def fit(self, request: Request, usual_python: Release) -> Request:
        """Fill in the Python and glibc that the request leaves open."""
        if self.facts is None:
            return request
        pythons = self.facts.pythons
        python = usual_python if usual_python in pythons else next(iter(pythons), None)
        return Request(python=python, glibc=self.facts.glibc).overlaid(request)


def read_base(request: Request, old: Lock | None, context: Context) -> KnownBase:
    machine = context.matrix.gpus.find_all(request.gpus)[0].machine
    base = _read_local(request.base, machine, context) if request.base else KnownBase()
    pin = base.pin or (old.base if old else None)
    if pin and pin.reference == request.base:
        from envsmith.analysis.local_images import system_of_base  # Slow to import.

        if system := system_of_base(pin, machine, context):
            return replace(base, system=system, system_digest=pin.digest)
    return base


def _read_local(name: str, machine: str, context: Context) -> KnownBase:
    if name.startswith(LAYOUT_PREFIX):
        image = read_layout(name, machine)
        return KnownBase(BasePin(name, image.digest, "layout"), inspect_base(image, context.cache))
    from envsmith.oci.engine import Engine

    reference = Reference.parse(name)
    engine = Engine.if_present()
    engine_id = engine.find(name) if engine else None
    if engine is None or engine_id is None:
        return KnownBase()
    context.progress.step(f"Reading the base {name}")
    # An image that was pulled can be pulled again elsewhere, which its id would not allow.
    pulled = engine.registry_digest(engine_id, reference)
    if engine.traits.has_containerd_store and not pulled:
        # There a pulled image's id is its digest, so only the registry can tell the two apart.
        pulled = engine_id if _is_served(replace(reference, digest=engine_id), context) else None
    pin = BasePin(name, pulled) if pulled else BasePin(name, engine_id, "engine")
    return KnownBase(pin, inspect_base(engine.export(engine_id, context.cache), context.cache))


def _is_served(reference: Reference, context: Context) -> bool:
    from envsmith.oci.registry import Repository

    with suppress(UnfinishedError):
        if reference.is_allowed(context.sources):
            repository = Repository.for_reading(reference, context.sources)
            return repository.find_manifest(str(reference.digest)) is not None
    return False


def pin_base(
    request: Request, target: Target, known: KnownBase, old: Lock | None, context: Context
) -> tuple[BasePin, list[Finding]]:
    """Pin the base to its digest, or return it unpinned with a note that says why."""
    name = request.base or f"python:{target.python}-bookworm"
    if known.pin:
        return known.pin, []
    if old and old.base.reference == name and old.base.digest:
        return old.base, []
    message = f"the base {name} is not pinned, because dockerhub is not an allowed source"
    unpinned = BasePin(name), [finding("base-unpinned", message, severity="note")]
    if request.base is None and "dockerhub" not in context.sources:
        return unpinned
    from envsmith.oci.registry import RegistryRefusedError, current_digest

    reference = Reference.parse(name)
    if not reference.digest and not reference.is_allowed(context.sources):
        return unpinned
    try:
        return BasePin(name, current_digest(reference, context.sources)), []
    except UnfinishedError as error:
        # Registries say either of a name that is misspelt.
        if request.base and isinstance(error, RegistryRefusedError) and error.status in (401, 404):
            raise
        message = f"{error}, so the base is not pinned; each later `envsmith lock` tries again"
        note = replace(error.findings[0], cause="source-unreachable", severity="warning")
        return BasePin(name), [replace(note, message=message)]
