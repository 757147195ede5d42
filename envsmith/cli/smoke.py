"""envsmith smoke"""

from __future__ import annotations

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output, failure_line

if TYPE_CHECKING:
    from envsmith.context import Context
    from envsmith.smoke.command import SmokeOptions
    from envsmith.smoke.environment import Place, Subject
    from envsmith.smoke.report import SmokeReport


@click.command("smoke")
@click.argument("lock_path", metavar="[LOCK]", type=options.PATH, required=False)
@click.option("--env", type=options.PATH, metavar="DIR", help="Any virtual or conda environment.")
@click.option("--image", metavar="REF", help="An image in the engine or in a registry.")
@click.option(
    "--from-log",
    type=options.PATH,
    metavar="FILE",
    help="Run nothing, and judge what the file from `envsmith export probe` printed.",
)
@options.smoke_options
@options.force_option
@options.json_option
@click.pass_obj
def command(
    output: Output, /, lock_path: Path | None, env: Path | None, image: str | None, **flags: Any
) -> None:
    """Load the extensions and take a tiny fine-tuning step in the built environment."""
    from envsmith.model.lockfile import DEFAULT_LOCK
    from envsmith.smoke.command import smoke_from_log
    from envsmith.smoke.environment import Subjects

    if sum(choice is not None for choice in (lock_path, env, image)) > 1:
        raise click.UsageError("give only one of LOCK, --env and --image")
    chosen = smoke_options(flags)
    chosen.refuse_foreign_report()
    if log := flags["from_log"]:
        if env or image or flags["on"] != "local":
            raise click.UsageError("--from-log runs nothing, so it takes no --env, --image or --on")
        _show(output, *smoke_from_log(log, lock_path, chosen))
        return
    context = options.context()
    subjects = Subjects(place(flags), context)
    if env is not None:
        subject = subjects.venv(env)
    elif image is not None:
        subject = subjects.image(image)
    else:
        subject = subjects.built(lock_path or DEFAULT_LOCK)
    smoke_stage(output, subject, chosen, context)


def place(flags: dict[str, Any]) -> Place:
    from envsmith.smoke.environment import Place

    if flags["slurm_options"] and flags["on"] != "slurm":
        raise click.UsageError("--slurm-option needs --on slurm")
    return Place(flags["on"], None, flags["slurm_options"], flags["queue_limit"])


def smoke_options(flags: dict[str, Any]) -> SmokeOptions:
    from envsmith.smoke.command import SmokeOptions

    return SmokeOptions(flags["time_limit"], flags["require_gpu"], flags["report"], flags["force"])


def smoke_stage(output: Output, subject: Subject, chosen: SmokeOptions, context: Context) -> None:
    from envsmith.smoke.command import smoke

    _show(output, *smoke(subject, chosen, context))


def _show(output: Output, report: SmokeReport, keys: dict[str, Any]) -> None:
    output.record(report.findings, keys)
    for gpu, checks in groupby(report.checks, key=lambda check: check.simulated):
        if gpu:
            output.say(f"On a simulated {gpu}:")
        output.table([(check.name.split()[0], check.status, check.reason) for check in checks])
    if report.replaced:
        output.say(f"In the simulation, {'; '.join(report.replaced)}.")
    output.show(found for found in report.findings if found.cause != "gpu-unverified")
    for check in report.checks:
        if (check.name, check.status) == ("finetune", "skipped"):
            output.say(f"Nothing was trained: {check.reason}.")
    output.say(_last_line(report))


def _last_line(report: SmokeReport) -> str:
    from envsmith.smoke.probe.summary import passed_on_cpu

    if failure := failure_line(report.findings):
        return f"{failure} The GPU is unverified."
    if report.level == "gpu":
        return f"Passed on {', '.join(dict.fromkeys(gpu.name for gpu in report.gpus))}."
    why = next(found for found in report.findings if found.cause == "gpu-unverified")
    missed = (c.name.split()[0] for c in report.checks if c.simulated and c.status == "skipped")
    gap = why.message.partition(": ")[2]
    return passed_on_cpu(gap, (gpu.name for gpu in report.simulated), missed)
