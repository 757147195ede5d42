"""--verbose, which every command takes."""

from __future__ import annotations

import click

from envsmith.cli.output import echo, printable


def add_verbose_option(command: click.Command) -> None:
    command.params.append(
        click.Option(
            ["--verbose"],
            is_flag=True,
            expose_value=False,
            callback=_show_log,
            help="Print what is tried, and why, on stderr.",
        )
    )
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            add_verbose_option(subcommand)


def _show_log(invocation: click.Context, _: click.Parameter, is_given: bool) -> None:
    if not is_given:
        return
    import logging  # Slow to import, and --help needs none.

    from envsmith.secrets.redaction import redact_secrets

    class ToStderr(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            seconds = f"[{record.relativeCreated / 1000:6.2f}]"
            for line in redact_secrets(record.getMessage()).splitlines():
                echo(click.style(f"{seconds} {printable(line)}", dim=True), err=True)

    log = logging.getLogger("envsmith")
    log.handlers, log.propagate = [ToStderr()], False
    log.setLevel(logging.DEBUG)
    invocation.find_root().call_on_close(lambda: log.setLevel(logging.NOTSET))
