"""envsmith run"""

from __future__ import annotations

import errno
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from envsmith.cli import options
from envsmith.cli.output import Output

if TYPE_CHECKING:
    from envsmith.build.records import Built
    from envsmith.explain.scanner import Scanner
    from envsmith.model.lock import Lock


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--lock",
    "lock_path",
    type=options.PATH,
    help="Use this lock. The default is the last one built here.",
)
@click.option("--no-explain", is_flag=True, help="Do not read the output, or explain a failure.")
@click.argument("arguments", metavar="-- COMMAND", nargs=-1, required=True)
@click.pass_obj
def command(
    output: Output, lock_path: Path | None, no_explain: bool, arguments: tuple[str, ...]
) -> int:
    """Run a command in the built environment, with the GPUs and the current folder."""
    from envsmith.build.records import build_of, latest_build
    from envsmith.build.venv import activated_environment
    from envsmith.cli import relay
    from envsmith.explain.scanner import Scanner
    from envsmith.model.lockfile import read_lock
    from envsmith.run.container import current_lock
    from envsmith.smoke.environment import pulled, require_venv

    built = build_of(read_lock(lock_path), lock_path) if lock_path else latest_build()
    lock, warnings = current_lock(built)
    output.show(warnings, err=True)
    # A shell or a prompt needs the terminal itself, and its errors are no job's.
    is_prompt = len(arguments) == 1 and "/" not in arguments[0] and os.isatty(0)
    is_closed = sys.stdout is None or sys.stderr is None
    scanner = None if no_explain or is_prompt or is_closed else Scanner()
    if built.path:
        environment = activated_environment(require_venv(Path(built.path)))
        try:
            if scanner is None:
                relay.become(arguments, environment)
            status = relay.run(arguments, environment, scanner.feed)
        except relay.NotStartedError as error:
            click.echo(f"envsmith: cannot run {arguments[0]}: {error.strerror}", err=True)
            return 127 if error.errno == errno.ENOENT else 126
    else:
        built = pulled(built, options.context())
        status = _in_container(output, built, arguments, scanner)
    signal_number = -status if status < 0 else status - 128
    asked_to_stop = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE)
    if scanner and status and signal_number not in asked_to_stop:
        _explain(output, scanner, status, lock)
    return relay.die_of(-status) if status < 0 else status


def _in_container(
    output: Output, built: Built, arguments: tuple[str, ...], scanner: Scanner | None
) -> int:
    from envsmith.cli.relay import attach
    from envsmith.model.error_causes import refused_gpus
    from envsmith.model.host import host_gpus
    from envsmith.run.container import job_container

    tty = sys.stdin.isatty() and sys.stdout.isatty()
    with job_container(built, arguments, tty=tty) as container:
        if container.gpu_refusal and host_gpus():
            found = refused_gpus("running without this machine's GPUs", container.gpu_refusal)
            output.show([replace(found, severity="warning")], err=True)
        return attach(container, scanner.feed if scanner else None)


def _explain(output: Output, scanner: Scanner, status: int, lock: Lock | None) -> None:
    from envsmith.cli.explain import show
    from envsmith.explain.command import explanation

    # A process that is killed says nothing, so its status is evidence too.
    scanner.feed(f"\nthe command ended with exit code {status}\n".encode())
    result = explanation(scanner, lock)
    if result.findings:
        output.say("\nenvsmith read the output of the failed command:", err=True)
        show(output, result, err=True)
