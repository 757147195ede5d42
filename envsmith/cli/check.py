"""envsmith check"""

from __future__ import annotations

import platform
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envsmith.cli import options
from envsmith.cli.output import Output, failure_line
from envsmith.errors import UnfinishedError
from envsmith.model.file_names import DEFAULT_LOCK

if TYPE_CHECKING:
    from envsmith.check.answer import Answer
    from envsmith.check.result import CheckResult


@click.command("check")
@click.argument("lock_path", metavar="[LOCK]", type=options.PATH, required=False)
@options.requirements_options
@click.option(
    "--env", type=options.PATH, metavar="DIR", help="Use this virtual or conda environment."
)
@click.option("--image", metavar="REF", help="Check this image, from Docker or oci:DIR.")
@options.target_options
@click.option("--nvcc", metavar="X.Y", help="Assume that the host has this CUDA toolkit.")
@click.option("--code", type=options.PATH, metavar="DIR", help="Check your own code's imports too.")
@click.option(
    "--fix-time",
    type=click.FloatRange(0, 86400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="Look this long for a change that passes.",
)
@click.option(
    "--run", is_flag=True, help="Also install exactly these packages, and run the smoke test."
)
@options.time_limit_option
@options.ignore_option
@options.source_option
@options.json_option
@click.pass_obj
def command(
    output: Output,
    /,
    lock_path: Path | None,
    env: Path | None,
    image: str | None,
    **flags: Any,
) -> int:
    """Find undefined symbols, missing kernels and broken imports, from the packages' files."""
    from envsmith.check.answer import Answer, answer_for_lock

    has_listing = any(flags[name] for name in ("files", "extras", "groups"))
    others = has_listing + (env is not None) + (image is not None)
    if others + (lock_path is not None) > 1:
        raise click.UsageError("give only one of LOCK, -r, --env and --image")
    lock_path = lock_path or DEFAULT_LOCK
    check = partial(_check, lock_path, env, image, flags)
    is_plain = not (others or flags["run"])
    answer = answer_for_lock(lock_path, flags, check) if is_plain else Answer.of(check())
    output.record(answer.findings, answer.keys)
    _show(output, answer, wants_run=flags["run"])
    is_unfinished = flags["run"] and answer.keys["run"] is None
    return output.finish() or (UnfinishedError.exit_status if is_unfinished else 0)


def _check(
    lock_path: Path, env: Path | None, image: str | None, flags: dict[str, Any]
) -> CheckResult:
    from envsmith.check import command as checking
    from envsmith.model.request import parse_cuda

    request = options.target_request(flags)
    nvcc = None if flags["nvcc"] is None else parse_cuda(flags["nvcc"])
    chosen = checking.CheckOptions(request, nvcc, flags["code"], flags["fix_time"])
    context = options.context(flags["sources"])
    if request.listing:
        from envsmith.check.requirements_files import check_requirements

        report = check_requirements(request.listing, chosen, context)
    elif env is not None:
        report = checking.check_environment(env, chosen, context)
    elif image is not None:
        report = checking.check_image(image, chosen, context)
    else:
        report = checking.check_lock(lock_path, chosen, context)
    return _with_run(report, env, image, flags["time_limit"]) if flags["run"] else report


def _with_run(
    checked: CheckResult, env: Path | None, image: str | None, time_limit: float
) -> CheckResult:
    if platform.system() != "Linux":
        return checked.not_run("--run needs Linux, which includes WSL")
    from envsmith.smoke.backends import DEFAULT_BACKEND
    from envsmith.smoke.trial import with_run

    here = DEFAULT_BACKEND.load(checked.subject.context, (), 0)
    if env is not None:
        return with_run(checked, partial(here.open_venv, env), time_limit)
    return with_run(checked, partial(here.open_image, image) if image else None, time_limit)


def _show(output: Output, answer: Answer, *, wants_run: bool) -> None:
    extensions, run = answer.keys["extensions"], answer.keys["run"]
    if extensions:
        output.table([(extension["verdict"], extension["file"]) for extension in extensions])
    if run:
        output.say(f"Run on {_place(run)}:")
        rows = [(check["name"], check["status"], check["reason"]) for check in run["checks"]]
        output.table(
            [(name, status, why if status == "skipped" else "") for name, status, why in rows]
        )
    output.show(answer.findings)
    output.unchecked(answer.keys["unchecked"])
    if answer.unseen and not wants_run:
        output.say(f"The matrix has not seen {', or '.join(answer.unseen)}; --run would try them.")
    output.say(failure_line(answer.findings) or _verdict(answer, wants_run=wants_run))


def _place(run: Mapping[str, Any]) -> str:
    real, simulated = (" and ".join(g["name"] for g in run[key]) for key in ("gpus", "simulated"))
    return real or (f"the CPU and a simulated {simulated}" if simulated else "the CPU only")


def _verdict(answer: Answer, *, wants_run: bool) -> str:
    run = answer.keys["run"]
    where = f"the files, or in the run on {_place(run)}" if run else "the files"
    if any(found.is_overruled for found in answer.findings):
        where += ", except those that are ignored"
    if run:
        return f"No error found in {where}."
    if wants_run:
        return f"INCOMPLETE (--run). No error found in {where}, but nothing was run."
    return f"No error found in {where}. Only a smoke test (--run) shows that they work."
