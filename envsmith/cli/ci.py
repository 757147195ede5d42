"""envsmith matrix plan, build, smoke, publish, report and run"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output
from envsmith.cli.smoke import smoke_backend
from envsmith.errors import BrokenError, EnvsmithError, UnfinishedError
from envsmith.smoke.backends import BACKENDS

if TYPE_CHECKING:
    from envsmith.ci.plan import MatrixPlan
    from envsmith.ci.stages import CellStages
    from envsmith.context import Context
    from envsmith.findings import Finding

_GITHUB_JOBS = 256
_DEFAULT_JOBS = ", ".join(f"{info.concurrency} with --on {info.name}" for info in BACKENDS)
_common = options.together(
    click.option(
        "--dir",
        "folder",
        type=options.PATH,
        default=".envsmith/matrix",
        show_default=True,
        help="Keep the plan, its locks and its results here.",
    ),
    options.source_option,
    options.json_option,
    click.pass_obj,
)
_planning = options.together(
    click.argument("file", metavar="[FILE]", type=options.PATH, default="envsmith-matrix.yaml"),
    click.option("--repository", metavar="NAME", help="Push here, not where the file says."),
    click.option("--upgrade", is_flag=True, help="Upgrade the previous plan's locks."),
    click.option("--all", "again", is_flag=True, help="Also plan the cells already verified."),
    options.allow_cpu_option,
)
_reporting = options.together(
    click.option("--junit", type=options.PATH, metavar="FILE", help="Write JUnit XML."),
    click.option("--markdown", type=options.PATH, metavar="FILE", help="Append a results table."),
    options.force_option,
)
_cell = click.argument("name", metavar="CELL")


@click.command("plan")
@_planning
@click.option("--signed", "sign", is_flag=True, help="Also plan verified cells that are unsigned.")
@click.option(
    "--github-output", type=options.PATH, metavar="FILE", help="Append `matrix=` and `count=`."
)
@options.force_option
@_common
def plan(output: Output, /, github_output: Path | None, **flags: Any) -> None:
    """Lock each combination in a matrix file, and list the images (cells) to build."""
    from envsmith.ci.summary import rows_of

    made, findings = _plan(options.context(flags["sources"]), flags)
    if made.is_all_impossible:
        findings = [row.error for row in rows_of(made) if row.error]
    keys = made.to_json()
    output.record(findings, keys)
    rows = [
        (c.name, "to build", f"torch {c.torch}, CUDA {c.cuda}, for {', '.join(c.gpus)}")
        for c in made.cells
    ]
    output.table(rows + [(left.name, left.status, left.reason) for left in made.omitted])
    output.say(f"{len(made.cells)} cells to build; the plan is in {made.folder}")
    if github_output:
        if len(made.cells) > _GITHUB_JOBS:
            raise click.UsageError(f"GitHub takes {_GITHUB_JOBS} cells at most; split the file")
        matrix = json.dumps({"include": keys["include"]})
        _append(github_output, f"matrix={matrix}\ncount={len(made.cells)}\n")
    if errors := [found for found in findings if found.severity == "error"]:
        raise (BrokenError if made.is_all_impossible else UnfinishedError)(*errors)


def _plan(context: Context, flags: dict[str, Any]) -> tuple[MatrixPlan, list[Finding]]:
    from envsmith.ci.matrix_file import read_matrix_file
    from envsmith.ci.planning import Planner, PlanOptions

    names = ("folder", "repository", "allow_cpu", "upgrade", "again", "force")
    given = {name: flags[name] for name in names}
    chosen = PlanOptions(**given, needs_signature=bool(flags["sign"]))
    planner = Planner(read_matrix_file(flags["file"]), chosen, context)
    return planner.plan(), planner.findings


def _stages(flags: dict[str, Any]) -> CellStages:
    from envsmith.ci.plan import MatrixPlan
    from envsmith.ci.stages import CellStages

    given = {name: flags[name] for name in ("time_limit", "allow_cpu", "sign") if name in flags}
    return CellStages(MatrixPlan.load(flags["folder"]), options.context(flags["sources"]), **given)


def _conclude(
    output: Output, stages: CellStages, name: str, stage: str, error: EnvsmithError | None
) -> None:
    if error:
        raise error
    result = stages.plan.result(stages.plan.cell(name), stage)
    if result is None:
        raise UnfinishedError.because("disk-error", f"the result of the {stage} was not kept")
    output.record(result.findings, result.keys)
    output.show(result.findings)
    output.say(f"{name}: {stage} done for {result.keys['image']}")


@click.command("build")
@_cell
@_common
def build(output: Output, /, name: str, **flags: Any) -> None:
    """Build a planned cell, and push it by digest."""
    stages = _stages(flags)
    _conclude(output, stages, name, "build", stages.build(stages.plan.cell(name)))


@click.command("smoke")
@_cell
@click.option("--arch", metavar="sm_XY", help="Test only this one of the cell's GPU architectures.")
@options.allow_cpu_option
@options.probe_options
@_common
def smoke(output: Output, /, name: str, arch: str | None, **flags: Any) -> None:
    """Pull a cell's image, and run its smoke test."""
    stages = _stages(flags)
    backend, cell = smoke_backend(flags, stages.context), stages.plan.cell(name)
    smokes = [one for one in cell.smokes if arch in (None, one.arch)]
    if not smokes:
        raise click.UsageError(f"{name} is for {', '.join(one.arch for one in cell.smokes)}")
    _conclude(output, stages, name, smokes[0].stage, stages.smoke(cell, smokes, backend))


@click.command("publish")
@_cell
@options.allow_cpu_option
@options.sign_option
@_common
def publish(output: Output, /, name: str, **flags: Any) -> None:
    """Attach a cell's test reports to its image, and move its tags."""
    stages = _stages(flags)
    _conclude(output, stages, name, "publish", stages.publish(stages.plan.cell(name)))


@click.command("report")
@_reporting
@_common
def report(output: Output, /, **flags: Any) -> None:
    """Summarise the cells' results, and fail if any cell did."""
    from envsmith.ci.plan import MatrixPlan

    _refuse_foreign_junit(flags)
    _report(output, MatrixPlan.load(flags["folder"]), flags)


@click.command("run")
@_planning
@options.sign_option
@options.probe_options
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help=f"Test this many cells at once; by default {_DEFAULT_JOBS}.",
)
@_reporting
@_common
def run(output: Output, /, jobs: int | None, **flags: Any) -> None:
    """Plan, build, test, publish and report, all from this machine."""
    from envsmith.ci.stages import CellStages
    from envsmith.publish.cosign import Cosign

    # A bad flag is refused before hours of work.
    context = options.context(flags["sources"])
    backend = smoke_backend(flags, context)
    _refuse_foreign_junit(flags)
    if flags["sign"]:
        Cosign.with_key(flags["sign"])
    made, _ = _plan(context, flags)
    if made.repository is None:
        raise click.UsageError("set `repository` in the matrix file, or pass --repository")
    stages = CellStages(made, context, flags["time_limit"], flags["allow_cpu"], flags["sign"])
    stages.run_all(backend, jobs)
    _report(output, made, flags)


def _refuse_foreign_junit(flags: dict[str, Any]) -> None:
    from envsmith.ci.summary import is_envsmith_junit
    from envsmith.util.files import refuse_foreign

    if flags["junit"]:
        refuse_foreign(flags["junit"], is_envsmith_junit, force=flags["force"])


def _report(output: Output, made: MatrixPlan, flags: dict[str, Any]) -> None:
    from envsmith.ci import summary
    from envsmith.util.files import write_text

    rows = summary.rows_of(made)
    errors = [row.error for row in rows if row.error]
    output.record(errors, summary.summary_json(rows))
    output.show(errors)
    if rows:
        output.table([(row.name, row.status, "; ".join((*row.tags, row.detail))) for row in rows])
    if flags["junit"]:
        write_text(flags["junit"], summary.as_junit(rows))
    if flags["markdown"]:
        _append(flags["markdown"], summary.as_markdown(rows))


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as stream:
        stream.write(text)


COMMANDS = (plan, build, smoke, publish, report, run)
