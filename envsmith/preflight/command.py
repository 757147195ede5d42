"""`envsmith preflight`: a job against its model, its data, the target and the lock."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import EnvsmithError, UsageError
from envsmith.findings import Finding, by_importance, finding
from envsmith.model.host import host_gpus, host_memory
from envsmith.model.lock import Lock
from envsmith.model.request import Request
from envsmith.preflight import features, fitting, identity, tokens
from envsmith.preflight.data.listing import data_files
from envsmith.preflight.facts import memory_sizes
from envsmith.preflight.job import Job
from envsmith.preflight.model import Model, read_model
from envsmith.preflight.reading import read_jobs
from envsmith.preflight.repository import ModelFiles
from envsmith.preflight.scan import DataScan, survey
from envsmith.preflight.tokenizer import Tokenizer, read_tokenizer

T = TypeVar("T")
_MOST_UNCHECKED = 30


@dataclass(frozen=True)
class PreflightOptions:
    target: Request
    command: Sequence[str] = ()
    configs: Sequence[Path] = ()
    model: str | None = None
    tokenizer: str | None = None
    data: Sequence[str] = ()
    embedding_size: int | None = None
    multiple_of: int | None = None
    devices: int | None = None
    # In GiB.
    gpu_memory: float | None = None
    host_memory: float | None = None


@dataclass
class Preflight:
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    model: Model | None = None
    survey: DataScan | None = None
    estimates: fitting.Estimates | None = None

    def to_json(self) -> dict[str, Any]:
        model, data = self.model, self.survey
        return {
            "unchecked": self.unchecked,
            "model": model
            and {
                "name": model.name,
                "embedding_size": model.vocabulary,
                "positions": model.positions,
                "parameters": model.shape and model.parameters,
            },
            "data": data
            and {key: getattr(data, key) for key in ("files", "rows", "tokens", "longest")},
            "estimates": self.estimates and self.estimates.to_json(),
        }

    def attempt(self, read: Callable[[], T], subject: str, *, is_required: bool) -> T | None:
        """What the user named must be readable. What a job names may be on another machine."""
        try:
            return read()
        except EnvsmithError as error:
            if is_required:
                raise
            self.unchecked.append(f"{subject}: {error}. {error.findings[0].fix}")
            return None


def preflight(options: PreflightOptions, lock: Lock | None, context: Context) -> Preflight:
    context = context.about(lock, options.target.matrix)
    matrix = context.matrix
    names = context.request_with(options.target).gpus
    matrix.gpus.find_all(names)
    jobs, unchecked = read_jobs(options.command, options.configs)
    results = [_checked(job, options, names, lock, matrix, context) for job in jobs]
    main = next(one for job, one in zip(jobs, results, strict=True) if job.trains)
    findings = []
    for label, one in zip(_labels(jobs), results, strict=True):
        findings += [replace(found, message=label + found.message) for found in one.findings]
        unchecked += [label + reason for reason in one.unchecked]
    unchecked = list(dict.fromkeys(unchecked))
    if (extra := len(unchecked) - _MOST_UNCHECKED) > 0:
        unchecked[_MOST_UNCHECKED // 2 : _MOST_UNCHECKED // 2 + extra] = [
            f"{extra} more files or settings"
        ]
    return replace(main, findings=by_importance(findings), unchecked=unchecked)


def _labels(jobs: Sequence[Job]) -> list[str]:
    """What tells the jobs of one line apart."""
    if len(jobs) == 1:
        return [""]
    counts = Counter(job.name for job in jobs)
    return [
        f"{job.name} (job {number}): " if counts[job.name] > 1 else f"{job.name}: "
        for number, job in enumerate(jobs, 1)
    ]


def _checked(
    job: Job,
    options: PreflightOptions,
    names: Sequence[str],
    lock: Lock | None,
    matrix: Matrix,
    context: Context,
) -> Preflight:
    result = Preflight([finding("settings-conflict", text) for text in job.conflicts])
    result.unchecked += job.unchecked
    if not job.trains:
        result.unchecked.append("its model, data and memory, since nothing shows that it trains")
        _check_features(result, job, names, lock, matrix)
        return result
    job = _with_flags(job, options)
    if name := job.model:
        result.model = result.attempt(
            lambda: read_model(ModelFiles.named(name, job.revision)),
            "the model",
            is_required=bool(options.model),
        )
    else:
        result.unchecked.append("the model, since nothing names one (--model)")
    _check_tokens(result, job, options, context)
    _check_features(result, job, names, lock, matrix)
    _check_memory(result, job, options, names, lock, matrix)
    return result


def _with_flags(job: Job, options: PreflightOptions) -> Job:
    multiple = (options.multiple_of, "--multiple-of requires it") if options.multiple_of else None
    return replace(
        job,
        model=options.model or job.model,
        revision=None if options.model else job.revision,
        tokenizer=options.tokenizer or job.tokenizer,
        data=tuple(options.data) or job.data,
        multiple=multiple or job.multiple,
        devices=options.devices or job.devices,
    )


def _check_tokens(result: Preflight, job: Job, options: PreflightOptions, context: Context) -> None:
    model = result.model
    tokenizer = _tokenizer(result, job, options)
    rows = options.embedding_size or (
        tokens.embedding_rows(job, model, tokenizer) if model else None
    )
    if model and rows:
        result.findings += tokens.tokenizer_faults(job, model, tokenizer, rows)
    elif model:
        result.unchecked.append(
            "the range of the ids: config.json has no vocab_size (--embedding-size)"
        )
    limits = tokens.limits_of(job, model, rows)
    if files := _files(result, job, is_required=bool(options.data)):
        data = result.survey = survey(files, limits, context.progress)
        result.findings += tokens.data_faults(data, job, model, tokenizer)
        result.unchecked += data.unchecked
        if model and data.longest and not model.positions and model.family.positions != "none":
            result.unchecked.append("the rows' lengths: config.json has no number of positions")
        if tokenizer and data.samples:
            _check_origin(result, job, data, tokenizer)
    has_lengths = bool(result.survey and result.survey.longest)
    result.findings += tokens.setting_faults(job, model, limits, has_lengths)


def _tokenizer(result: Preflight, job: Job, options: PreflightOptions) -> Tokenizer | None:
    """The one that the job uses. It is compared with the model's own, if that is another."""

    def read(name: str, revision: str | None, is_required: bool) -> Tokenizer | None:
        return result.attempt(
            lambda: read_tokenizer(ModelFiles.named(name, revision)),
            "the tokenizer",
            is_required=is_required,
        )

    before = len(result.unchecked)
    own = read(job.model, job.revision, False) if job.model and result.model else None
    is_other = job.tokenizer not in (None, job.model)
    named = (
        read(job.tokenizer, None, bool(options.tokenizer)) if job.tokenizer and is_other else None
    )
    if own and named and (found := identity.against_other(named, own, "that the job names")):
        result.findings.append(found)
    if result.model and not (own or named) and len(result.unchecked) == before:
        result.unchecked.append(
            f"the tokenizer, since {job.model} has no files of one (--tokenizer)"
        )
    return named or own


def _files(result: Preflight, job: Job, *, is_required: bool) -> list[Path]:
    files: list[Path] = []
    for name in job.data:
        found = data_files(name)
        if not found.files:
            if is_required:
                message = f"cannot read {found.unchecked[0]}" if found.unchecked else _no_data(name)
                fix = "Give a file, a folder or a quoted pattern."
                raise UsageError.because("bad-input", message, fix)
            result.unchecked.append(f"the data at {name}, which is not on this machine")
        result.unchecked += found.unchecked
        files += found.files
    if not job.data:
        result.unchecked.append("the data, since nothing names any (--data)")
    return list(dict.fromkeys(files))


def _no_data(name: str) -> str:
    return f"{name} holds no data files" if os.path.isdir(name) else f"there is no data at {name}"


def _check_origin(result: Preflight, job: Job, data: DataScan, tokenizer: Tokenizer) -> None:
    for folder in filter(os.path.isdir, job.data):
        read = partial(read_tokenizer, ModelFiles(folder))
        beside = result.attempt(read, "the tokenizer beside the data", is_required=False)
        if beside and (found := identity.against_other(beside, tokenizer, "saved with the data")):
            result.findings.append(found)
            return
    findings, unchecked = identity.judge_origin(data.samples, tokenizer)
    result.findings += findings
    result.unchecked += unchecked
    if not findings and data.sampled_files < data.files:
        others = f"{data.files - data.sampled_files} of the {data.files} files"
        result.unchecked.append(f"which tokenizer made the ids of {others}; the rest were sampled")


def _check_features(
    result: Preflight, job: Job, names: Sequence[str], lock: Lock | None, matrix: Matrix
) -> None:
    gpus, versions = matrix.gpus.find_all(names), lock.versions if lock else None
    result.findings += features.quantisation_faults(job, result.model, versions, matrix)
    result.findings += (found for gpu in gpus for found in features.dtype_faults(job, gpu))
    result.findings += features.attention_faults(job, result.model, gpus, versions, matrix)
    if job.is_described and not gpus:
        result.unchecked.append(
            "dtypes, attention and memory against the GPU, since none is named (--gpu)"
        )


def _check_memory(
    result: Preflight,
    job: Job,
    options: PreflightOptions,
    names: Sequence[str],
    lock: Lock | None,
    matrix: Matrix,
) -> None:
    model = result.model
    if not job.is_described:
        result.unchecked.append("settings and memory, which need the launch command or --config")
        return
    if model is None or model.shape is None:
        result.unchecked.append("memory, since the model's size is not known")
        return
    here = host_gpus()
    is_here = bool(here) and not options.target.gpus
    job = replace(
        job, devices=job.devices or (len(here) if is_here and job.uses_every_gpu else None)
    )
    job = fitting.settled(
        job, model, result.survey.longest if result.survey else 0, lock.versions if lock else {}
    )
    result.estimates = fitting.estimates_of(job, model)
    if result.estimates.gpu is None:
        result.unchecked.append(
            "the memory of activations, since neither the job nor the data gives a length"
        )
    for name in names or (["the GPU"] if options.gpu_memory else []):
        sizes = (
            (options.gpu_memory,)
            if options.gpu_memory
            else memory_sizes(matrix.gpus.find(name), name)
        )
        if sizes:
            result.findings += fitting.gpu_faults(job, model, name, sizes)
        else:
            result.unchecked.append(f"the memory of {name}, whose size is not known (--gpu-memory)")
    result.findings += fitting.host_faults(
        job, model, options.host_memory or (host_memory() if is_here else None)
    )
