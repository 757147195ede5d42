"""envsmith smoke"""

from __future__ import annotations

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output, failure_line
from envsmith.smoke.backends import BACKENDS, DEFAULT_BACKEND

if TYPE_CHECKING:
    from envsmith.context import Context
    from envsmith.smoke.backends.interface import SmokeBackend
    from envsmith.smoke.command import SmokeOptions, SmokeResult


@click.command("smoke")
@click.argument("lock_path", metavar="[LOCK]", type=options.PATH, required=False)
@click.option(
    "--env", type=options.PATH, metavar="DIR", help="Use this virtual or conda environment."
)
@click.option(
    "--image", metavar="REF", help="Test this image, from Docker or a registry, or this SIF file."
)
@click.option(
    "--from-log",
    type=options.PATH,
    metavar="FILE",
    help="Run nothing, and report on the output of the file from `envsmith export probe`.",
)
@options.smoke_options
@options.force_option
@options.json_option
@click.pass_obj
def command(
    output: Output, /, lock_path: Path | None, env: Path | None, image: str | None, **flags: Any
) -> None:
    """Load the extensions and take a tiny fine-tuning step in the built environment."""
    from envsmith.model.file_names import DEFAULT_LOCK
    from envsmith.smoke.command import smoke, smoke_from_log

    if [lock_path, env, image].count(None) < 2:
        raise click.UsageError("give only one of LOCK, --env and --image")
    chosen = smoke_options(flags)
    if log := flags["from_log"]:
        if env or image or flags["on"] != DEFAULT_BACKEND.name:
            raise click.UsageError("--from-log runs nothing, so it takes no --env, --image or --on")
        show_smoke(output, smoke_from_log(log, lock_path, chosen))
        return
    context = options.context()
    backend = smoke_backend(flags, context)
    if env is not None:
        environment = backend.open_venv(env)
    elif image is not None:
        environment = backend.open_image(image)
    else:
        environment = backend.open_lock(lock_path or DEFAULT_LOCK)
    show_smoke(output, smoke(environment, chosen, context))


def smoke_backend(flags: dict[str, Any], context: Context) -> SmokeBackend:
    [chosen] = (info for info in BACKENDS if info.name == flags["on"])
    for info in BACKENDS:
        if info is not chosen and flags.get(f"{info.name}_option"):
            raise click.UsageError(f"--{info.name}-option needs --on {info.name}")
    return chosen.load(context, flags.get(f"{chosen.name}_option", ()), flags["queue_limit"])


def smoke_options(flags: dict[str, Any]) -> SmokeOptions:
    """A --report that must not be overwritten is refused here, before any long work."""
    from envsmith.smoke.command import SmokeOptions

    given = SmokeOptions(flags["time_limit"], flags["require_gpu"], flags["report"], flags["force"])
    given.refuse_foreign_report()
    return given


def show_smoke(output: Output, result: SmokeResult) -> None:
    from envsmith.smoke.probe.summary import name_on, why_nothing_was_trained
    from envsmith.smoke.verdict import passed_line

    report = result.report
    output.record(report.findings, result.to_json())
    for gpu, checks in groupby(result.checks, key=lambda check: check.simulated):
        if gpu:
            output.say(f"On a simulated {gpu.name}:")
        output.table([(c.name, c.outcome.status, c.outcome.reason) for c in checks])
    if report.replaced:
        output.say(f"In the simulation, {'; '.join(report.replaced)}.")
    output.show(found for found in report.findings if found.cause != "gpu-unverified")
    outcomes = {
        name_on(c.name, c.simulated.name if c.simulated else None): c.outcome for c in result.checks
    }
    if why := why_nothing_was_trained(outcomes):
        output.say(f"Nothing was trained: {why}.")
    if failure := failure_line(report.findings):
        output.say(f"{failure} The GPU is unverified.")
    elif any(found.is_overruled for found in report.findings):
        output.say("Not passed, but the lock ignores its errors. The GPU is unverified.")
    else:
        output.say(passed_line(report, result.checks))
