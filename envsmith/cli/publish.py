"""envsmith publish"""

from __future__ import annotations

from typing import Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output


@click.command("publish")
@click.argument("name", metavar="REPOSITORY:TAG[@DIGEST]")
@click.option(
    "--lock",
    "lock_path",
    type=options.PATH,
    default="pylock.toml",
    help="Use this file as the image's lock.",
)
@click.option(
    "--report",
    "reports",
    type=options.PATH,
    multiple=True,
    help="Attach this file from `smoke --report`.",
)
@options.allow_cpu_option
@options.sign_option
@options.source_option
@options.json_option
@click.pass_obj
def command(output: Output, /, name: str, sources: tuple[str, ...], **flags: Any) -> None:
    """Attach smoke test reports to an image, and tag it if they passed on its GPUs."""
    from envsmith.oci.references import Reference
    from envsmith.publish.command import PublishOptions, publish

    reference = Reference.parse(name)
    if name == f"{reference.name}@{reference.digest}":
        raise click.UsageError("name the tag to move, as REPOSITORY:TAG@DIGEST")
    result = publish(PublishOptions(reference, [reference.tag], **flags), options.context(sources))
    keys = result.to_json()
    output.record(result.findings, keys)
    output.show(result.findings)
    signed = "signed" if result.is_signed else "not signed"
    output.say(f"Published {keys['tags'][0]} at level {result.level}, {signed}: {keys['digest']}")
