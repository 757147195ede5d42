"""envsmith export"""

from __future__ import annotations

from pathlib import Path

import click

from envsmith.cli import options
from envsmith.cli.output import Output


@click.group("export")
def command() -> None:
    """Write the lock in another format."""


@command.command()
@options.lock_argument
@click.option("-o", "--output", "path", type=options.PATH, help="A file, in place of stdout.")
@options.force_option
@options.json_option
@click.pass_obj
def requirements(output: Output, lock_path: Path, path: Path | None, force: bool) -> None:
    """A requirements.txt with hashes."""
    from envsmith.files import refuse_foreign, write_text
    from envsmith.lockfile import read_lock
    from envsmith.pipeline.exporting import as_requirements, is_envsmith_export

    text = as_requirements(read_lock(lock_path))
    output.record([], {"text": text})
    if path is None:
        output.say(text.rstrip("\n"))
        return
    refuse_foreign(path, is_envsmith_export, force=force)
    write_text(path, text)
    output.record([], {"path": str(path.absolute())})
    output.say(f"Wrote {path}")
