"""envsmith check"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output, failure_line

if TYPE_CHECKING:
    from envsmith.analysis.checker import CheckReport


@click.command("check")
@click.argument("lock_path", metavar="[LOCK]", type=options.PATH, required=False)
@options.requirements_option
@click.option(
    "--env", type=options.PATH, metavar="DIR", help="Use this virtual or conda environment."
)
@click.option("--image", metavar="REF", help="Check this image, from Docker or oci:DIR.")
@options.target_options
@click.option("--nvcc", metavar="X.Y", help="Assume that the host has this CUDA toolkit.")
@click.option("--code", type=options.PATH, metavar="DIR", help="Check your own code's imports too.")
@click.option(
    "--fix-time",
    type=click.FloatRange(0, 86400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="With -r, look this long for pins that pass.",
)
@options.ignore_option
@options.source_option
@options.json_option
@click.pass_obj
def command(
    output: Output,
    /,
    lock_path: Path | None,
    files: tuple[Path, ...],
    env: Path | None,
    image: str | None,
    **flags: Any,
) -> None:
    """Find undefined symbols, missing kernels and broken imports, with nothing installed or run."""
    from envsmith.check import command as checking
    from envsmith.model.lockfile import DEFAULT_LOCK
    from envsmith.model.request import parse_cuda

    if sum(choice is not None for choice in (lock_path, files or None, env, image)) > 1:
        raise click.UsageError("give only one of LOCK, -r, --env and --image")
    nvcc = None if flags["nvcc"] is None else parse_cuda(flags["nvcc"])
    chosen = checking.CheckOptions(options.target_request(flags), nvcc, flags["code"])
    context = options.context(flags["sources"])
    if files:
        from envsmith.check.requirements_files import check_requirements

        report = check_requirements(files, chosen, context, flags["fix_time"])
    elif env is not None:
        report = checking.check_environment(env, chosen, context)
    elif image is not None:
        report = checking.check_image(image, chosen, context)
    else:
        report = checking.check_lock(lock_path or DEFAULT_LOCK, chosen, context)
    output.record(report.findings, report.to_json())
    _show(output, report)


def _show(output: Output, report: CheckReport) -> None:
    if report.extensions:
        output.table([(extension.verdict, extension.file) for extension in report.extensions])
    output.show(report.findings)
    output.unchecked(report.unchecked)
    sound = (
        "No error found in the files. Only a smoke test (`envsmith smoke`) shows that they work."
    )
    if any(found.is_overruled for found in report.findings):
        sound = "No error found in the files, except those that are ignored."
    output.say(failure_line(report.findings) or sound)
