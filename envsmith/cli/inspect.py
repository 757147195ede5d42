"""envsmith inspect"""

from __future__ import annotations

from typing import Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output


@click.command("inspect")
@click.argument("subject", metavar="WHEEL | LIBRARY | NAME==VERSION")
@click.option("--python", metavar="X.Y", help="Read this Python's wheel. The default is 3.11.")
@options.source_option
@options.json_option
@click.pass_obj
def command(output: Output, /, subject: str, python: str | None, sources: tuple[str, ...]) -> None:
    """Show what compiled code needs, and which GPUs it has kernels for."""
    from envsmith.analysis.binary.torch_versions import as_ranges
    from envsmith.check.inspect import inspect
    from envsmith.model.lockfile import sound_lock_here
    from envsmith.model.request import parse_python

    context = options.context(sources).about(sound_lock_here())
    found = inspect(subject, parse_python(python) if python else None, context)
    keys = found.to_json()
    output.record((), keys)
    output.say(found.file if found.libraries else f"{found.file} has no compiled libraries")
    rows = []
    if found.built_for_torch:
        rows.append(("built for", f"torch{found.built_for_torch}"))
    if found.links_against_torch is not None:
        ranges = as_ranges(found.links_against_torch, context.matrix_if_found)
        rows.append(("links against", f"torch {ranges}" if ranges else "no torch on PyPI"))
    if rows:
        output.table(rows)
    for library in keys["libraries"]:
        if library["path"] != found.file:
            output.say(library["path"])
        output.table(_rows(library))


def _rows(library: dict[str, Any]) -> list[tuple[str, str]]:
    total = library["fatbins"]
    code = (
        name if count == total else f"{name} ({count} of {total})"
        for name, count in library["architectures"].items()
    )
    rows = {
        "GPU code": ", ".join(code),
        "needs": " ".join(library["needs"]) or "nothing",
        "glibc": library["glibc"],
        "C++ ABI": library["string_abi"],
    }
    return [(label, text) for label, text in rows.items() if text]
