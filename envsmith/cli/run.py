"""envsmith run"""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

import click

from envsmith.cli import options
from envsmith.cli.output import Output


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--lock", "lock_path", type=options.PATH, help="By default the last one built here.")
@click.argument("arguments", metavar="-- COMMAND", nargs=-1, required=True)
@click.pass_obj
def command(output: Output, lock_path: Path | None, arguments: tuple[str, ...]) -> int:
    """Run a command in the built environment, with the GPUs and the current folder."""
    from envsmith.build.records import build_of, latest_build
    from envsmith.build.venv import activated_environment
    from envsmith.cli.terminal import attach
    from envsmith.findings import finding
    from envsmith.host import host_gpus
    from envsmith.lockfile import read_lock
    from envsmith.pipeline.running import job_container, staleness
    from envsmith.pipeline.smoking import require_venv

    built = build_of(read_lock(lock_path), lock_path) if lock_path else latest_build()
    output.show(staleness(built), err=True)
    if built.path:
        return _become(arguments, activated_environment(require_venv(Path(built.path))))
    tty = sys.stdin.isatty() and sys.stdout.isatty()
    with job_container(built, arguments, tty=tty) as container:
        if container.gpu_refusal and host_gpus():
            message = f"running without this machine's GPUs: {container.gpu_refusal}"
            output.show([finding("gpu-not-visible", message, severity="warning")], err=True)
        return attach(container)


def _become(arguments: tuple[str, ...], environment: dict[str, str]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    try:
        os.execvpe(arguments[0], arguments, environment)
    except OSError as error:
        click.echo(f"envsmith: cannot run {arguments[0]}: {error.strerror}", err=True)
        return 127 if isinstance(error, FileNotFoundError) else 126
