"""envsmith smoke"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output, failure_line

if TYPE_CHECKING:
    from envsmith.pipeline.smoking import SmokeOptions
    from envsmith.pipeline.subjects import Place, Subject
    from envsmith.smoke.report import Report


@click.command("smoke")
@click.argument("lock_path", metavar="[LOCK]", type=options.PATH, required=False)
@click.option("--env", type=options.PATH, metavar="DIR", help="Any virtual or conda environment.")
@click.option("--image", metavar="REF", help="An image in the engine or in a registry.")
@options.smoke_options
@options.force_option
@options.json_option
@click.pass_obj
def command(
    output: Output, /, lock_path: Path | None, env: Path | None, image: str | None, **flags: Any
) -> None:
    """Load the extensions and take a tiny fine-tuning step in the built environment."""
    from envsmith.lockfile import DEFAULT_LOCK
    from envsmith.pipeline.subjects import Subjects

    if sum(choice is not None for choice in (lock_path, env, image)) > 1:
        raise click.UsageError("give only one of LOCK, --env and --image")
    chosen = smoke_options(flags)
    chosen.refuse_foreign_report()
    subjects = Subjects(place(flags), options.workspace())
    if env is not None:
        subject = subjects.venv(env)
    elif image is not None:
        subject = subjects.image(image)
    else:
        subject = subjects.built(lock_path or DEFAULT_LOCK)
    smoke_stage(output, subject, chosen)


def place(flags: dict[str, Any]) -> Place:
    from envsmith.pipeline.subjects import Place

    if flags["slurm_options"] and flags["on"] != "slurm":
        raise click.UsageError("--slurm-option needs --on slurm")
    return Place(flags["on"], None, flags["slurm_options"], flags["queue_limit"])


def smoke_options(flags: dict[str, Any]) -> SmokeOptions:
    from envsmith.pipeline.smoking import SmokeOptions

    return SmokeOptions(flags["time_limit"], flags["require_gpu"], flags["report"], flags["force"])


def smoke_stage(output: Output, subject: Subject, chosen: SmokeOptions) -> None:
    from envsmith.cli.display import StderrProgress
    from envsmith.pipeline.smoking import smoke

    report, keys = smoke(subject, chosen, StderrProgress())
    output.record(report.findings, keys)
    output.table([(check.name, check.status, check.reason) for check in report.checks])
    output.show(found for found in report.findings if found.cause != "gpu-unverified")
    for check in report.checks:
        if (check.name, check.status) == ("finetune", "skipped"):
            output.say(f"Nothing was trained: {check.reason}.")
    output.say(_last_line(report))


def _last_line(report: Report) -> str:
    if failure := failure_line(report.findings):
        return f"{failure} The GPU is unverified."
    if report.level == "gpu":
        return f"Passed on {', '.join(dict.fromkeys(gpu.name for gpu in report.gpus))}."
    why = next(found for found in report.findings if found.cause == "gpu-unverified")
    return f"Passed on the CPU only; {why.message}."
