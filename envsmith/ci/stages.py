"""Build, smoke and publish one cell. Each stage leaves its outcome in the plan's folder."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from envsmith.build.command import BuildOptions, build
from envsmith.build.image.command import ImageOptions
from envsmith.ci.plan import Cell, MatrixPlan, Smoke, smoke_stage
from envsmith.context import Context
from envsmith.errors import BrokenError, EnvsmithError, UsageError, root_of
from envsmith.findings import Finding, json_document
from envsmith.model.lockfile import read_lock
from envsmith.model.settings import Settings
from envsmith.oci.references import Reference
from envsmith.publish.command import PublishOptions, publish
from envsmith.smoke.command import SmokeOptions, smoke
from envsmith.smoke.environment import Place, Subject, Subjects
from envsmith.util.files import write_json
from envsmith.util.parallel import Jobs
from envsmith.util.progress import Labelled

Result = tuple[Iterable[Finding], dict[str, Any]]


@dataclass(frozen=True)
class Stages:
    plan: MatrixPlan
    context: Context
    place: Place = field(default_factory=Place)
    time_limit: float = 300
    allow_cpu: bool = False
    sign: str | None = None
    jobs: Jobs = field(default_factory=Jobs)

    def build(self, cell: Cell) -> EnvsmithError | None:
        def work() -> Result:
            path = self.plan.lock_path(cell)
            if read_lock(path).digest != cell.lock_digest:
                message = f"{path} has changed since the plan was made"
                raise UsageError.because("lock-stale", message, "Run `envsmith matrix plan` again.")
            image = ImageOptions(push=self._repository, bytecode=self.plan.bytecode)
            options = BuildOptions(path, image, "image", becomes_latest=False)
            result = build(options, self._context(cell))
            traffic = asdict(result.traffic) if result.traffic else {}
            return result.findings, result.built.to_json() | traffic

        return self._recorded(cell, ["build"], work)

    def smoke(self, cell: Cell, smokes: Sequence[Smoke]) -> EnvsmithError | None:
        """Once for each place: without a cluster, several architectures may share one."""
        places: dict[object, list[Smoke]] = {}
        for one in smokes:
            place = one.arch if self.place.on == "slurm" else one.docker_host
            places.setdefault(place, []).append(one)
        subjects: list[Subject] = []
        try:
            with ThreadPoolExecutor(len(places)) as pool:
                try:
                    futures = [
                        pool.submit(self._smoke, cell, group, subjects) for group in places.values()
                    ]
                    errors = [future.result() for future in futures]
                except BaseException:
                    self.jobs.cancel()
                    raise
        finally:
            # Gigabytes each, on a runner that lasts. But another process may wait for a SIF file.
            is_shared = self.place.on != "local" and len(smokes) < len(cell.smokes)
            for subject in () if is_shared else subjects:
                subject.discard()
        return next(filter(None, errors), None)

    def _smoke(
        self, cell: Cell, smokes: Sequence[Smoke], subjects: list[Subject]
    ) -> EnvsmithError | None:
        first = smokes[0]

        def work() -> Result:
            options = (*first.slurm, *self.place.slurm_options)
            place = replace(
                self.place, docker_host=first.docker_host, slurm_options=options, arch=first.arch
            )
            context = self._context(cell)
            fetch = partial(Subjects(place, context).image, self._image(cell))
            subjects.append(subject := self.jobs.abandonable(fetch))
            chosen = SmokeOptions(self.time_limit, require_gpu=not self.allow_cpu)
            report, keys = smoke(subject, chosen, context, self.jobs)
            return report.findings, keys

        return self._recorded(cell, [smoke_stage(one) for one in smokes], work)

    def publish(self, cell: Cell) -> EnvsmithError | None:
        def work() -> Result:
            reference = Reference.parse(self._image(cell))
            outcomes = {
                smoke_stage(one): self.plan.outcome(cell, smoke_stage(one)) for one in cell.smokes
            }
            for stage, outcome in outcomes.items():
                if outcome is None or outcome.error:
                    raise _held_up(cell, stage)
            reports = [self.plan.result_path(cell, stage) for stage in outcomes]
            lock_path = self.plan.lock_path(cell)
            options = PublishOptions(
                reference, cell.tags, lock_path, reports, self.allow_cpu, self.sign
            )
            published = publish(options, self._context(cell))
            return published.findings, published.to_json()

        return self._recorded(cell, ["publish"], work)

    def run_all(self, at_once: int) -> None:
        """Builds take turns, since each uses every core. A cell is smoked once it is built."""

        def finish(cell: Cell) -> None:
            self.jobs.check()
            if self.smoke(cell, cell.smokes) is None:
                self.jobs.check()
                self.publish(cell)

        with ThreadPoolExecutor(at_once) as pool:
            futures: list[Future[None]] = []
            try:
                for cell in self.plan.cells:
                    futures += [] if self.build(cell) else [pool.submit(finish, cell)]
                for future in futures:
                    future.result()
            except BaseException:
                self.jobs.cancel()
                raise

    @property
    def _repository(self) -> str:
        if self.plan.repository is None:
            fix = "Set `repository` in the matrix file, or plan with --repository."
            raise UsageError.because("bad-input", "the plan names no repository", fix)
        return self.plan.repository

    def _image(self, cell: Cell) -> str:
        built = self.plan.outcome(cell, "build")
        if built is None or built.error:
            raise _held_up(cell, "build")
        return f"{self._repository}@{built.keys['digest']}"

    def _context(self, cell: Cell) -> Context:
        return replace(
            self.context,
            settings=Settings(),
            progress=Labelled(self.context.progress, cell.name),
        )

    def _recorded(
        self, cell: Cell, stages: Sequence[str], work: Callable[[], Result]
    ) -> EnvsmithError | None:
        """The stage's error is returned, so that one cell's cannot stop the others."""
        for stage in stages:
            self.plan.forget(cell, stage)
        started = time.monotonic()
        keys: dict[str, Any] = {}
        failure: EnvsmithError | None
        try:
            findings, keys = work()
            findings = list(findings)
            errors = [found for found in findings if found.severity == "error"]
            failure = BrokenError(*errors) if errors else None
        except (EnvsmithError, OSError) as error:
            failure = root_of(error)
            findings = failure.findings
        seconds = round(time.monotonic() - started, 1)
        for stage in stages:
            write_json(
                self.plan.result_path(cell, stage),
                json_document(findings, {**keys, "seconds": seconds}),
            )
        return failure


def _held_up(cell: Cell, stage: str) -> EnvsmithError:
    return BrokenError.because(
        "cell-unfinished", f"the {stage} of {cell.name} failed or has not run"
    )
