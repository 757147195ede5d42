"""envsmith base"""

from __future__ import annotations

import click

from envsmith.cli import options
from envsmith.cli.output import Output


@click.command("base")
@click.option(
    "--python", default="3.11", metavar="X.Y", help="Use 3.11 (Debian 12) or 3.13 (Debian 13)."
)
@click.option("--mirror", metavar="URL", help="Install from this Debian mirror.")
@click.option("--toolkit", is_flag=True, help="Include nvcc 11.8, to compile for a CUDA 11 torch.")
@options.json_option
@click.pass_obj
def command(output: Output, python: str, mirror: str | None, toolkit: bool) -> None:
    """Make a base image from Debian's packages, where none can be pulled."""
    from envsmith.build.image.base import make_debian_base
    from envsmith.model.request import parse_python

    tag = make_debian_base(parse_python(python), mirror, toolkit, options.context())
    use = "to compile for CUDA 11" if toolkit else "when the default base is unavailable"
    output.record([], {"image": tag})
    output.say(f"Made {tag}. `envsmith build` uses it {use}.")
