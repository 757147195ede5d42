"""envsmith cache"""

from __future__ import annotations

import click

from envsmith.cli import options
from envsmith.cli.output import Output
from envsmith.util.parsing import parse_size

_SECONDS_IN_A_DAY = 86400
_DEFAULT_DAYS = 30
_IN_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


def _parse_size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if (size := parse_size(text, _IN_BYTES, most_digits=15)) is None:
        raise click.BadParameter(f"{text!r} is not a size such as 20GB or 500MiB")
    return int(size)


@click.group("cache")
def command() -> None:
    """Show or prune the cache."""


@command.command()
@options.json_option
@click.pass_obj
def show(output: Output) -> None:
    """Show where the cache is, and what it holds."""
    from rich.filesize import decimal

    from envsmith.util.cache.pruning import usage
    from envsmith.util.cache.sections import Section
    from envsmith.util.cache.store import Cache

    found = usage(Cache.default())
    output.record([], found)
    output.say(f"{found['path']} holds {decimal(found['bytes'])}")
    if rows := [
        (name, decimal(totals["bytes"]), Section[name.upper()].value.description)
        for name, totals in found["sections"].items()
    ]:
        output.table(rows)


@command.command()
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0),
    metavar="DAYS",
    help=f"Remove what has not been used for this long; {_DEFAULT_DAYS} if no limit is given.",
)
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=_parse_size,
    help="Remove what was used longest ago until the rest fits, as in 20GB.",
)
@click.option("--all", "everything", is_flag=True, help="Remove everything.")
@click.option("--dry-run", is_flag=True, help="Only report how much would be removed.")
@options.json_option
@click.pass_obj
def prune(
    output: Output, days: float | None, max_size: int | None, everything: bool, dry_run: bool
) -> None:
    """Remove what has not been used lately."""
    from rich.filesize import decimal

    from envsmith.util.cache import pruning
    from envsmith.util.cache.store import Cache

    if everything:
        days = float("-inf")
    elif days is None and max_size is None:
        days = _DEFAULT_DAYS
    unused_for = None if days is None else days * _SECONDS_IN_A_DAY
    cache = Cache.default()
    removed = pruning.prune(cache, unused_for=unused_for, max_size=max_size, dry_run=dry_run)
    size = sum(entry.size for entry in removed)
    output.record([], {"path": str(cache.root), "entries": len(removed), "bytes": size})
    output.say(f"{'Would remove' if dry_run else 'Removed'} {decimal(size)} from {cache.root}")
