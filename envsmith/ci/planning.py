"""`envsmith matrix plan`: lock every combination, and keep those that are worth building."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envsmith.build.image.config import BYTECODE_LABEL, LOCK_LABEL, OCI
from envsmith.build.records import STATE_FOLDER, state_folder
from envsmith.ci.impossible import is_impossible
from envsmith.ci.matrix_file import Combination, MatrixFile, slug
from envsmith.ci.plan import Cell, MatrixPlan, Omitted, SmokeJob, lock_in, refuse_foreign_plan
from envsmith.context import Context
from envsmith.errors import BrokenError, EnvsmithError, UnfinishedError, UsageError
from envsmith.findings import Finding
from envsmith.lock.command import LockOptions, make_lock
from envsmith.model.lock import Lock
from envsmith.model.request import Request
from envsmith.model.settings import Settings
from envsmith.oci.pushing import parse_repository
from envsmith.oci.references import Reference
from envsmith.oci.registry import RegistryUnreachableError, Repository
from envsmith.oci.remote_image import RemoteImage
from envsmith.publish.command import require_whole, tag_at
from envsmith.publish.verify import verify


@dataclass(frozen=True)
class PlanOptions:
    folder: Path
    repository: str | None = None
    allow_cpu: bool = False
    upgrade: bool = False
    # Plan even what is verified already.
    again: bool = False
    needs_signature: bool = False
    force: bool = False


@dataclass(frozen=True)
class _Group:
    name: str
    members: tuple[Combination, ...]
    lock: Lock


class Planner:
    def __init__(self, spec: MatrixFile, options: PlanOptions, context: Context) -> None:
        self._spec, self._options = spec, options
        # The matrix file is the whole request, so that envsmith.yaml cannot change a cell.
        self._context = replace(context, settings=Settings())
        name = options.repository or spec.repository
        # GitHub keeps the capitals of an owner's name, and registries take none.
        self._reference = parse_repository(name.lower(), context.sources) if name else None
        self._omitted: list[Omitted] = []
        self.findings: list[Finding] = []

    def plan(self) -> MatrixPlan:
        folder = self._options.folder
        refuse_foreign_plan(folder, force=self._options.force)
        if folder.is_relative_to(STATE_FOLDER):
            state_folder()
        equal: dict[object, list[_Group]] = {}
        for combination in self._spec.combinations:
            if lock := self._lock_or_omit(combination):
                group = _Group(combination.name, (combination,), lock)
                equal.setdefault(_contents(lock), []).append(group)
        groups = [merged for alike in equal.values() for merged in self._merged(alike)]
        cells = list(map(self._cell, groups))
        _require_distinct_tags(cells)
        repository = RemoteImage.repository_of(self._reference) if self._reference else None
        due = [
            c
            for c, g in zip(cells, groups, strict=True)
            if not self._is_done(c, g.lock, repository)
        ]
        name = self._reference.name if self._reference else None
        plan = MatrixPlan(folder, name, self._spec.bytecode, tuple(due), tuple(self._omitted))
        plan.save(force=self._options.force)
        return plan

    def _lock(self, name: str, request: Request) -> Lock:
        self._context.progress.step(f"Locking {name}")
        path = lock_in(self._options.folder, name)
        options = LockOptions(
            request,
            path,
            self._options.upgrade,
            force=self._options.force,
            heeds_this_machine=False,
        )
        return make_lock(options, self._context).lock

    def _lock_or_omit(self, combination: Combination) -> Lock | None:
        name = combination.name
        try:
            lock = self._lock(name, combination.request)
            require_whole(lock, "its lock")
        except (BrokenError, UnfinishedError) as error:
            first = error.findings[0]
            found = replace(first, message=f"{name}: {first.message}")
            if is_impossible(error):
                self._omitted.append(Omitted(name, "impossible", first.message, first.cause))
                self.findings.append(replace(found, severity="note"))
            else:
                self._omitted.append(Omitted(name, "failed", first.message, first.cause))
                self.findings.append(found)
            return None
        return lock

    def _merged(self, alike: Sequence[_Group]) -> Sequence[_Group]:
        """One image for all, if a lock for all their GPUs at once has the same files too."""
        first, members = alike[0], tuple(group.members[0] for group in alike)
        gpus = tuple(dict.fromkeys(name for member in members for name in member.request.gpus))
        if len(gpus) == 1:
            return [replace(first, members=members)]
        name = f"{first.name}-and-{len(gpus) - 1}"
        try:
            lock = self._lock(name, replace(members[0].request, gpus=gpus))
        except (BrokenError, UnfinishedError):
            return alike
        return [_Group(name, members, lock)] if _contents(lock) == _contents(first.lock) else alike

    def _cell(self, group: _Group) -> Cell:
        spec, lock = self._spec, group.lock
        versions = {
            "cuda": f"{lock.cuda.major}{lock.cuda.minor}",
            "torch": lock.versions["torch"].public,
            "python": str(lock.target.python),
        }
        tags = (spec.tag_of(stack=m.stack, gpu=slug(m.gpu), **versions) for m in group.members)
        smokes: dict[int, SmokeJob] = {}
        # Of several GPUs with one architecture, one for which the file names a place is used.
        for gpu in sorted(lock.target.gpus, key=lambda gpu: gpu not in spec.per_gpu):
            options = dict(spec.per_gpu.get(gpu, {}))
            runner = list(options.pop("runners", ()) or ("self-hosted", slug(gpu)))
            smokes.setdefault(gpu.sm, SmokeJob(gpu.name, f"sm_{gpu.sm}", runner, options))
        return Cell(
            name=group.name,
            stack=group.members[0].stack,
            gpus=[gpu.name for gpu in lock.target.gpus],
            cuda=str(lock.cuda),
            torch=versions["torch"],
            python=versions["python"],
            machine=lock.target.machine,
            tags=list(dict.fromkeys(tags)),
            lock_digest=lock.digest,
            smokes=list(smokes.values()),
        )

    def _is_done(self, cell: Cell, lock: Lock, repository: Repository | None) -> bool:
        if self._reference is None or repository is None or self._options.again:
            return False
        for level in ("gpu", "cpu") if self._options.allow_cpu else ("gpu",):
            tags = tuple(tag_at(level, tag) for tag in cell.tags)
            if digest := self._verified(self._reference, repository, tags, lock, level):
                reason = f"verified at level {level} as {digest}"
                self._omitted.append(Omitted(cell.name, "verified", reason, tags=tags))
                return True
        return False

    def _verified(
        self,
        reference: Reference,
        repository: Repository,
        tags: Sequence[str],
        lock: Lock,
        level: str,
    ) -> str | None:
        """A lock, a base and a choice of bytecode make one digest, so nothing need be built."""
        wanted = {LOCK_LABEL: lock.digest, BYTECODE_LABEL: str(self._spec.bytecode).lower()}
        wanted |= {f"{OCI}.base.digest": lock.base.digest} if lock.base.digest else {}
        try:
            image = RemoteImage.find(reference, repository, tags[0])
            if image is None or not wanted.items() <= image.labels.items():
                return None
            if any(repository.find_manifest(tag) != image.manifest for tag in tags[1:]):
                return None
            verdict = verify(image)
        except RegistryUnreachableError:
            raise
        except EnvsmithError:  # Hosted registries deny a repository that does not exist yet.
            return None
        is_signed = verdict.signature != "none" or not self._options.needs_signature
        return image.digest if verdict.level in (level, "gpu") and is_signed else None


def _contents(lock: Lock) -> object:
    """All that goes into an image, but for the lock itself."""
    return repr(
        (lock.packages, lock.target.python, lock.target.machine, lock.base, lock.kept_toolkit)
    )


def _require_distinct_tags(cells: Sequence[Cell]) -> None:
    owners: dict[str, str] = {}
    for cell in cells:
        for tag in cell.tags:
            if owners.setdefault(tag, cell.name) != cell.name:
                message = f"{owners[tag]} and {cell.name} differ, and would both be tagged {tag}"
                fix = "Put what tells them apart in `tag`, such as {torch}; or exclude one."
                raise UsageError.because("bad-input", message, fix)
