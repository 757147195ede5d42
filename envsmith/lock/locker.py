"""From a request to a lock."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from packaging.version import Version

from envsmith.analysis.checker import Checker
from envsmith.analysis.package_set import Conditions
from envsmith.analysis.system import System
from envsmith.compat.drivers import LikelyDriver
from envsmith.compat.matrix import Matrix
from envsmith.errors import BrokenError, UnfinishedError, UnreachableError, UsageError
from envsmith.findings import Finding, by_importance
from envsmith.lock.cuda_toolkit import ToolkitChooser
from envsmith.lock.existing import Previous
from envsmith.lock.nearest_targets import with_nearest_targets
from envsmith.lock.notes import ceilings, found_ceilings, notes_on, notes_on_checks, unproven
from envsmith.lock.ranking import Ranking
from envsmith.lock.source_builds import Recipes
from envsmith.lock.torch_choice import Chooser, OtherPythonError
from envsmith.model.lock import BasePin, Lock
from envsmith.model.request import Request
from envsmith.resolve.candidates import find_candidates
from envsmith.resolve.catalog import OPTIONAL_SOURCES, Catalog
from envsmith.resolve.passed_sets import Verdicts
from envsmith.resolve.problem import Resolver
from envsmith.resolve.torch_facts import beyond_the_matrix
from envsmith.resolve.uv_resolver import resolve_with_uv
from envsmith.resolve.verify import Inspector
from envsmith.sources.ranged import Remote
from envsmith.util.progress import Progress


@dataclass(frozen=True)
class Locker:
    request: Request
    matrix: Matrix
    remote: Remote
    progress: Progress
    previous: Previous | None = None
    # Whether to take the newest releases, rather than those of a proved stack.
    upgrade: bool = False
    # They are repeated in any command that a refusal suggests.
    other_flags: Sequence[str] = ()
    # The base's libraries, and its digest.
    system: System | None = None
    system_digest: str | None = None
    # The base's, if it is known.
    gcc: int | None = None
    driver: LikelyDriver | None = None

    def lock(self) -> Lock:
        """Lock the packages. The base is left unpinned."""
        self._require_consistent()
        previous = self.previous
        suppliers = Catalog(
            self.remote,
            self.matrix,
            self.progress,
            previous.packages if previous else {},
            previous.urls if previous else frozenset(),
            afresh=self.upgrade or bool(previous and previous.upgrading),
            may_run=self.request.run_setup,
        )
        while True:
            try:
                return self._lock(suppliers)
            except OtherPythonError as other:
                self.progress.step(f"The requirements call for Python {other.python}")
                return replace(self, request=replace(self.request, python=other.python)).lock()
            except UnreachableError as error:
                # It listed a file, and then did not serve it.
                if error.source not in OPTIONAL_SOURCES or error.source in suppliers.down:
                    raise
                suppliers.down[error.source] = error.findings[0]
            except BrokenError as error:
                supplied = {"torch", *self.matrix.follow_torch, *self.matrix.prebuilt}
                if not suppliers.down or supplied.isdisjoint(error.findings[0].packages):
                    raise
                # With that source, the answer might have been another.
                raise UnfinishedError(*suppliers.down.values(), *error.findings) from error

    def _lock(self, suppliers: Catalog) -> Lock:
        request, sources = self.request, self.remote.sources
        measured = beyond_the_matrix(request, suppliers)
        builds = (*self.matrix.builds, *measured)
        suppliers.matrix = matrix = replace(self.matrix, builds=builds)
        # A pin is kept even if its source is barred today.
        kept_source = {self.previous.source_of_torch: None} if self.previous else {}
        candidates = find_candidates(
            request, matrix, replace(sources, mirrors={**kept_source, **sources.mirrors})
        )
        if isinstance(candidates, Finding):
            refusal = with_nearest_targets(candidates, request, matrix, sources, self.other_flags)
            raise BrokenError(refusal)

        conditions = Conditions(candidates[0].target, matrix.requested_by(request), request.driver)
        verdicts = Verdicts(self.remote.cache, (matrix.user_rules, self.system_digest))
        checker = Checker(matrix, self.remote)
        inspector = Inspector(checker, conditions, self.progress, self.system, verdicts)
        resolver = self._resolver(suppliers)
        previous, gcc = self.previous, self.gcc or matrix.defaults.gcc
        toolkits = ToolkitChooser(matrix, sources, gcc, previous.lock.toolkit if previous else None)
        ranking = Ranking(request, matrix, self.driver)
        chooser = Chooser(
            request, suppliers, resolver, inspector, toolkits, ranking, previous, not self.upgrade
        )
        with ThreadPoolExecutor(1) as pool:
            recipes = Recipes(suppliers, resolver, request, toolkits, pool)
            names = request.required_names if request.listing else matrix.requested_by(request)
            recipes.look_ahead(names.difference(request.without), candidates[0].target)
            choice = chooser.choose(candidates)
            stack, report = choice.solution.stack, choice.solution.report
            packages = tuple(recipes.completed(p, stack) for p in choice.solution.packages)
            toolkit = recipes.toolkit(packages, stack)
        assert stack.cuda
        notes = [
            *(unproven("torch", build.full_version) for build in measured),
            *notes_on(choice, request, suppliers),
            *notes_on_checks(choice.solution, chooser.rejections),
        ]
        return Lock(
            request=request,
            target=stack.target,
            packages=packages,
            cuda=stack.cuda,
            min_driver=max(matrix.min_driver(stack), report.ptx_driver or Version("0")),
            base=BasePin(request.base or f"python:{stack.target.python}-bookworm"),
            left_out=choice.left_out,
            bounds=ceilings(stack, matrix, request) | found_ceilings(choice.solution),
            notes=tuple(by_importance(notes)),
            degraded=bool(suppliers.down),
            unreachable=tuple(sorted(suppliers.down)),
            toolkit=toolkit,
        )

    def _resolver(self, suppliers: Catalog) -> Resolver:
        if self.request.resolver == "pip-tools":
            from envsmith.resolve.pip_resolver import PipResolver

            return PipResolver(suppliers)
        return resolve_with_uv

    def _require_consistent(self) -> None:
        for name in self.request.without:
            has_ops = name == "deepspeed" and self.request.deepspeed_ops
            if name == "torch" or has_ops or name in self.request.required_names:
                message = f"{name} is both required and left out"
                raise UsageError.because("bad-input", message, f"Drop --without {name}.")
