"""envsmith build"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output

if TYPE_CHECKING:
    from envsmith.pipeline.workspace import Workspace


@click.command("build")
@options.lock_argument
@options.build_options
@click.option("--oci", type=options.PATH, metavar="DIR", help="Write an OCI layout instead.")
@options.source_options
@options.force_option
@options.json_option
@click.pass_obj
def command(output: Output, /, sources: tuple[str, ...], **flags: Any) -> None:
    """Build the lock into a Docker image or a virtual environment."""
    build_stage(output, options.workspace(sources), flags)


def build_stage(output: Output, workspace: Workspace, flags: dict[str, Any]) -> None:
    from envsmith.pipeline.building import BuildOptions, build

    chosen = {name: flags[name] for name in ("lock_path", "into", "base", "tag", "force")}
    result = build(BuildOptions(**chosen, oci=flags.get("oci")), workspace)
    built = result.built
    output.record(result.findings, built.to_json())
    output.show(result.findings)
    if built.into == "venv":
        output.say(f"Built the virtual environment {built.path}")
    else:
        output.say(f"Built the image {built.image}")
        output.table([("image id", str(built.image_id)), ("digest", str(built.digest))])
