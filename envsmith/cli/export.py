"""envsmith export"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from envsmith.cli import export_job, export_wheels, options
from envsmith.cli.output import Output


@click.group("export")
def command() -> None:
    """Write the lock in another format, its files, its smoke test, or a Kubernetes Job."""


command.add_command(export_wheels.command)
_destination = options.together(
    click.option("-o", "--output", "path", type=options.PATH, help="Write a file, not stdout."),
    options.force_option,
    options.json_option,
)


def _format(function: Callable[..., None]) -> click.Command:
    return command.command()(options.lock_argument(_destination(click.pass_obj(function))))


@_format
def requirements(output: Output, lock_path: Path, path: Path | None, force: bool) -> None:
    """A requirements.txt with hashes."""
    from envsmith.build.export.files import with_checksum
    from envsmith.build.export.requirements import as_requirements
    from envsmith.model.lockfile import read_lock

    _emit(output, with_checksum(as_requirements(read_lock(lock_path))), path, force)


@_format
@click.option("--base", metavar="REF", help="Start from this image, not the lock's base.")
def dockerfile(
    output: Output, lock_path: Path, path: Path | None, force: bool, base: str | None
) -> None:
    """A Dockerfile that stands alone and checks hashes."""
    from envsmith.build.export.dockerfile import as_dockerfile
    from envsmith.build.export.files import with_checksum
    from envsmith.model.lockfile import read_lock

    text = as_dockerfile(read_lock(lock_path), options.context().base(base))
    _emit(output, with_checksum(text), path, force)


@_format
def sbom(output: Output, lock_path: Path, path: Path | None, force: bool) -> None:
    """A CycloneDX bill of materials."""
    from envsmith.build.export.sbom import as_sbom
    from envsmith.build.export.system_packages import inventory_of_base
    from envsmith.model.lockfile import read_lock

    lock = read_lock(lock_path)
    base, inventory, findings = inventory_of_base(lock, options.context())
    output.record(findings, {})
    output.show(findings, err=True)
    _emit(output, as_sbom(lock, base, inventory), path, force)


@command.command()
@click.argument("lock_path", metavar="[LOCK]", type=options.PATH, required=False)
@options.time_limit_option
@_destination
@click.pass_obj
def probe(
    output: Output, lock_path: Path | None, time_limit: float, path: Path | None, force: bool
) -> None:
    """The smoke test as one Python file, which needs only the environment under test."""
    from envsmith.build.export.files import with_checksum
    from envsmith.cli.display import StderrProgress
    from envsmith.context import Context
    from envsmith.model.file_names import DEFAULT_LOCK
    from envsmith.model.lockfile import read_lock
    from envsmith.smoke.exported import as_probe
    from envsmith.smoke.planning import plan_for

    has_lock = lock_path or DEFAULT_LOCK.exists()
    lock = read_lock(lock_path or DEFAULT_LOCK) if has_lock else None
    matrix = Context.offline(StderrProgress()).about(lock).matrix_if_found
    text = as_probe(plan_for(lock, matrix, time_limit), lock)
    _emit(output, with_checksum(text), path, force)
    if lock is None:
        output.say(f"There is no {DEFAULT_LOCK}, so the probe takes any environment.", err=True)


@command.command(cls=export_job.LockThenCommand)
@export_job.arguments
@_destination
@click.pass_obj
def job(output: Output, /, path: Path | None, force: bool, **flags: Any) -> None:
    """A Kubernetes Job that runs COMMAND in the lock's pushed image, by its digest."""
    _emit(output, export_job.manifest_text(output, flags), path, force)


def _emit(output: Output, text: str, path: Path | None, force: bool) -> None:
    from envsmith.build.export.files import write_export

    output.record([], {"text": text})
    if path is None:
        output.verbatim(text.rstrip("\n"))
        return
    write_export(path, text, force=force)
    output.record([], {"path": str(path.absolute())})
    output.say(f"Wrote {path}")
