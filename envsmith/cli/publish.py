"""envsmith publish"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output


@click.command("publish")
@click.argument("name", metavar="REPOSITORY:TAG[@DIGEST]")
@click.option(
    "--lock", "lock_path", type=options.PATH, default="pylock.toml", help="The image's lock."
)
@click.option(
    "--report", "reports", type=options.PATH, multiple=True, help="From `smoke --report`."
)
@options.allow_cpu_option
@options.sign_option
@options.source_option
@options.json_option
@click.pass_obj
def command(
    output: Output, /, name: str, lock_path: Path, sources: tuple[str, ...], **flags: Any
) -> None:
    """Attach the smoke reports to an image, and tag it if they prove it."""
    from envsmith.oci.references import Reference
    from envsmith.publish.command import PublishOptions, publish

    reference = Reference.parse(name)
    if name == f"{reference.name}@{reference.digest}":
        raise click.UsageError("name the tag to move, as REPOSITORY:TAG@DIGEST")
    published = publish(
        PublishOptions(reference, [reference.tag], lock_path, **flags), options.context(sources)
    )
    keys = published.to_json()
    output.record(published.findings, keys)
    output.show(published.findings)
    signed = "signed" if published.is_signed else "not signed"
    output.say(
        f"Published {keys['tags'][0]} at level {published.level}, {signed}: {keys['digest']}"
    )
