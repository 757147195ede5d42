"""envsmith preflight"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output, failure_line
from envsmith.util.parsing import parse_size

if TYPE_CHECKING:
    from envsmith.preflight.command import Preflight

# Memory is sold in binary units, so GB means GiB here.
_IN_GIB = dict.fromkeys(("", "g", "gb", "gi", "gib"), 1)
_IN_GIB |= dict.fromkeys(("t", "tb", "ti", "tib"), 1024)
_COUNT = click.IntRange(1, 10**9)
_TITLES = {
    "gpu": "Each GPU",
    "host_at_load": "The host, while loading",
    "host_at_save": "The host, while saving",
}


def _gigabytes(context: click.Context, _: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (size := parse_size(text.strip(), _IN_GIB, most_digits=6)):
        raise click.BadParameter(f"{text!r} is not a size such as 80, 669GB or 1.3TB", context)
    return size


@click.command("preflight")
@options.target_options
@click.option("--model", metavar="DIR|NAME", help="A folder, or a Hugging Face Hub name.")
@click.option("--tokenizer", metavar="DIR|NAME", help="The tokenizer; by default the model's.")
@click.option(
    "--data", metavar="PATH", multiple=True, help="Tokenized data: a file, folder or glob."
)
@click.option(
    "--config",
    "configs",
    type=options.PATH,
    metavar="FILE",
    multiple=True,
    help="Read this DeepSpeed, accelerate, axolotl or Ludwig config.",
)
@click.option(
    "--lock", "lock_path", type=options.PATH, help="Use the job's lock. The default is pylock.toml."
)
@click.option(
    "--embedding-size", type=_COUNT, metavar="N", help="The embedding's rows after resizing."
)
@click.option(
    "--multiple-of",
    type=_COUNT,
    metavar="N",
    help="Every sequence length must be a multiple of this.",
)
@click.option("--devices", type=_COUNT, metavar="N", help="Assume this many GPUs on each host.")
@click.option(
    "--gpu-memory",
    metavar="GB",
    callback=_gigabytes,
    help="Each GPU's memory; by default from its name.",
)
@click.option(
    "--host-memory", metavar="GB", callback=_gigabytes, help="Assume this much RAM on each host."
)
@options.source_option
@options.json_option
@click.argument("launch", metavar="[-- LAUNCH COMMAND]", nargs=-1)
@click.pass_obj
def command(
    output: Output, /, launch: tuple[str, ...], lock_path: Path | None, **flags: Any
) -> None:
    """Check a job's data, settings and memory before it starts. The job is not run."""
    if not (launch or flags["model"] or flags["data"] or flags["configs"]):
        raise click.UsageError(
            "give --model and --data, a --config, or the launch command after --"
        )
    from envsmith.model.lockfile import lock_here, read_lock
    from envsmith.preflight.command import PreflightOptions, preflight

    own = {name: flags[name] for name in PreflightOptions.__dataclass_fields__ if name in flags}
    chosen = PreflightOptions(options.target_request(flags), launch, **own)
    lock = read_lock(lock_path) if lock_path else lock_here()
    result = preflight(chosen, lock, options.context(flags["sources"]))
    output.record(result.findings, result.to_json())
    _show(output, result)


def _show(output: Output, result: Preflight) -> None:
    from dataclasses import replace

    from envsmith.preflight.estimates import gib

    if (data := result.scan) and data.files:
        rows = f" in {data.rows:,} rows, the longest of {data.longest:,}" if data.longest else ""
        output.say(f"Read {data.tokens:,} ids{rows}.")
    if estimates := result.estimates:
        for name, estimate in estimates.named().items():
            output.say(f"{_TITLES[name]}: an estimated {gib(estimate.total)}")
            output.table([(term.name, gib(term.bytes), term.working) for term in estimate.terms])
        if estimates.assumptions:
            output.say(f"Assumed: {'; '.join(estimates.assumptions)}.")
    # The tables above are the evidence of those about memory.
    output.show(
        replace(f, evidence=()) if f.cause.endswith("-memory") else f for f in result.findings
    )
    output.unchecked(result.unchecked)
    output.say(failure_line(result.findings) or "No problems found in what was checked.")
