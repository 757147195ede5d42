"""The solver alone: real uv and real checks, on a folder of tiny wheels and a few fixed rules."""

from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.analysis.package_set import Conditions
from envsmith.compat.load import load_matrix, matrix_with
from envsmith.compat.rules import Stack
from envsmith.model.target import Release, Target
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.failures import BrokenRule, FailedCheck, Obstacle, Unsolvable
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolver
from envsmith.resolve.set_checker import SetChecker
from envsmith.resolve.solver import OnErrors, Policy, Solver
from envsmith.resolve.state import SearchTooLongError
from envsmith.resolve.uv_backend import resolve_with_uv
from envsmith.sources.ranged import Remote
from envsmith.sources.selection import select_sources
from envsmith.util.cache.store import Cache
from tests.support.commands import envsmith
from tests.support.wheels import make_sdist, make_wheel

RULES = """
conflicts:
  - {when: {trainer: ">=2", adapter: ">=3"}, reason: they clash, source: this test}
  - {when: {kernels: ">=2"}, on: {capability: "<8.0"}, reason: too old a GPU, source: this test}
  - {when: {risky: ">=2"}, severity: warning, reason: it may hang, source: this test}
"""


@pytest.fixture(autouse=True)
def _packages(index):
    for name in ("trainer", "adapter", "kernels", "risky"):
        for version in "123":
            make_wheel(index.folder, name, version)
    # `lib` drops a name in its release 4, and every `app` imports it.
    for version in range(1, 9):
        files = {"lib/__init__.py": "old = 1" if version < 4 else "new = 1"}
        make_wheel(index.folder, "lib", version, files=files)
    make_wheel(index.folder, "app", "1", ["lib"], {"app/__init__.py": "from lib import old"})
    Path("rules.yaml").write_text(RULES)


class Bench:
    def __init__(self, gpu="a100"):
        shipped, overlaid = load_matrix(), matrix_with("rules.yaml")
        own = tuple(rule for rule in overlaid.conflicts if rule not in shipped.conflicts)
        matrix = replace(overlaid, conflicts=own, undeclared=())
        target = Target(matrix.gpus.find_all([gpu]), Release(3, 11), Release(2, 36))
        catalog = Catalog(Remote(select_sources(), Cache.default()), matrix)
        self.solver = Solver(catalog, SetChecker(catalog, Conditions(target, {"app"})))
        self.start, self.questions = Stack(target, None, {}), []
        self.resolver = Resolver(Overlay(catalog), self._ask_uv)

    def _ask_uv(self, question, catalog):
        self.questions.append(list(map(str, question.constraints)))
        return resolve_with_uv(question, catalog)

    def solve(self, *lines, **policy):
        requirements = list(map(Requirement, lines))
        return self.solver.solve(requirements, self.start, self.resolver, Policy(**policy))


def versions(solution):
    return {name: version.major for name, version in solution.stack.versions.items()}


def test_a_rule_is_obeyed_by_moving_its_last_package():
    solution = Bench().solve("trainer", "adapter")
    assert versions(solution) == {"trainer": 3, "adapter": 2}
    (detour,) = solution.detours
    assert (str(detour.bound), detour.avoids.rule.reason) == ("adapter<3", "they clash")


def test_the_other_package_moves_where_the_user_holds_the_first():
    assert versions(Bench().solve("trainer", "adapter>=3")) == {"trainer": 1, "adapter": 3}


def test_a_rule_with_no_way_out_is_the_failure():
    failure = Bench().solve("trainer>=2", "adapter>=3")
    assert isinstance(failure, BrokenRule)
    assert (failure.rule.reason, failure.stack.versions["adapter"]) == ("they clash", Version("3"))


def test_what_the_target_rules_out_costs_no_second_resolution():
    bench = Bench("t4")
    assert versions(bench.solve("kernels")) == {"kernels": 1}
    assert bench.questions == [["kernels<2"]]
    assert versions(Bench("a100").solve("kernels")) == {"kernels": 3}


def test_a_warning_is_avoided_and_accepted_only_as_the_policy_says():
    bench = Bench()
    assert versions(bench.solve("risky")) == {"risky": 1}
    assert versions(bench.solve("risky>=2", accepts_warnings_about={"risky"})) == {"risky": 3}
    assert isinstance(bench.solve("risky>=2", accepts_warnings_about=set()), BrokenRule)


def test_an_import_error_leads_to_the_newest_release_without_it():
    bench = Bench()
    solution = bench.solve("app")
    assert versions(solution) == {"app": 1, "lib": 3}
    (detour,) = solution.detours
    assert str(detour.bound) == "lib<=3"
    assert (detour.avoids.error.link.user, detour.avoids.error.link.provider) == ("app", "lib")
    # A bound that was probed is not resolved again when it is taken.
    assert len(bench.questions) == len(set(map(tuple, bench.questions)))


def test_the_policy_decides_what_comes_of_pins_that_fail_the_checks():
    bench = Bench()
    failure = bench.solve("app==1", "lib==8")
    assert isinstance(failure, FailedCheck)
    kept = bench.solve("app==1", "lib==8", on_errors=OnErrors.LEAST_BROKEN)
    assert (versions(kept)["lib"], kept.report.errors) == (8, [failure.error])


def test_a_search_stops_when_its_checks_are_used_up():
    bench = Bench()
    bench.solver.state.allow(checks=2, seconds=3600)
    with pytest.raises(SearchTooLongError):
        bench.solve("app")


def test_what_does_not_resolve_says_why_in_data(index):
    files = {"setup.py": "setup(ext_modules=[Extension('c', ['c.c'])])", "c.c": ""}
    make_sdist(index.folder, "compiled", "1", files)
    absent, source = Bench().solve("absent"), Bench().solve("compiled")
    assert isinstance(absent, Unsolvable)
    assert (absent.lacks_a_release, absent.unbuildable) == (True, ())
    assert [(x.name, x.obstacle) for x in source.unbuildable] == [
        ("compiled", Obstacle.NOT_AN_EXTENSION)
    ]


def test_verbose_shows_the_search_and_what_uv_was_asked():
    Path("in.txt").write_text("app")
    flags = ("lock", "--gpu", "a100", "-r", "in.txt", "--json")
    loud = envsmith(*flags, "--verbose").ok()
    assert "Trying lib<=3, because `import app` fails" in loud.stderr
    assert "requirements: torch==" in loud.stderr
    assert loud.json["packages"]["lib"] == "3"
    assert "asking uv" not in envsmith(*flags, "--upgrade").ok().stderr
