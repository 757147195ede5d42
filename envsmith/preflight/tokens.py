"""Check the data and the tokenizer against the model's embeddings, positions and classes."""

from __future__ import annotations

from collections.abc import Iterator

from envsmith.findings import Finding, Severity, finding
from envsmith.preflight.job import Job
from envsmith.preflight.model import Model
from envsmith.preflight.scan import IGNORED_LABEL, DataScan, LimitName, Limits, Violation
from envsmith.preflight.tokenizer import Tokenizer

_RESIZE = "call model.resize_token_embeddings(len(tokenizer))"


def embedding_rows(job: Job, model: Model, tokenizer: Tokenizer | None) -> int | None:
    if model.vocabulary and job.resizes_embeddings and tokenizer:
        return max(model.vocabulary, tokenizer.size + job.added_tokens)
    return model.vocabulary


def limits_of(job: Job, model: Model | None, rows: int | None) -> Limits:
    multiple = job.multiple[0] if job.multiple else None
    if multiple and job.padded_to and job.padded_to % multiple == 0:
        multiple = None
    if model is None:
        return Limits(ids=rows, labels=rows, multiple=multiple)
    is_scaled = job.scales_positions and model.family.positions == "rotary"
    return Limits(
        ids=rows,
        labels={"tokens": rows, "token-classes": model.classes}.get(model.task),
        classes=model.classes if model.task == "row-classes" else None,
        length=None if is_scaled else model.positions,
        multiple=multiple,
    )


def data_problems(
    scan: DataScan, job: Job, model: Model | None, tokenizer: Tokenizer | None
) -> Iterator[Finding]:
    violations, limits = scan.violations, scan.limits
    for test, limit in limits.of_values.items():
        if limit and (violation := violations.get(test)):
            yield _out_of_range(violation, test, limit, model, tokenizer)
    if model and (violation := violations.get("length")):
        # A trainer that is told a length cuts the rows that it tokenizes, and some cut all.
        may_be_cut = job.length is not None and job.length <= (limits.length or 0)
        subject = f"{violation.place} has {violation.value} tokens"
        others = f"; {violation.count} rows are too long, the longest with {violation.worst}"
        yield _too_long(subject, others, model, may_be_cut, violation)
    if job.multiple and (violation := violations.get("multiple")):
        subject = f"{violation.place} has {violation.value} tokens"
        yield _bad_shape(job, subject, f" ({violation.count} such rows)", "error", violation)


def _out_of_range(
    violation: Violation,
    test: LimitName,
    limit: int,
    model: Model | None,
    tokenizer: Tokenizer | None,
) -> Finding:
    is_token = test == "id" or (test == "label" and (not model or model.task == "tokens"))
    table = f"an embedding of {limit} rows" if is_token else f"{limit} classes"
    owner = model.name if model else "the model"
    message = f"{violation.place} is {violation.value}, and {owner} has {table}"
    if violation.count > 1:
        largest = f", up to {violation.worst}" if violation.worst >= limit else ""
        noun = "ids" if test == "id" else "labels"
        message += f"; {violation.count} {noun} are out of range{largest}"
    fix = None
    if violation.value < 0:
        fix = f"Pad ids with the pad token's id, and labels with {IGNORED_LABEL}."
    elif not is_token:
        fix = "Number the classes from 0, or load the model with a larger num_labels."
    elif violation.worst < max(tokenizer.size if tokenizer else 0, limit + 1):
        fix = f"That is an added token, such as a pad token: {_RESIZE}. "
        fix += "If the job does so, pass --embedding-size."
    return finding(
        "token-out-of-range", message, fix=fix, file=str(violation.file), evidence=[violation.place]
    )


def _too_long(
    subject: str, others: str, model: Model, is_doubtful: bool, violation: Violation | None = None
) -> Finding:
    message = f"{subject}, and {model.name} has {model.positions} positions{others}"
    file = str(violation.file) if violation else None
    if model.family.positions == "rotary":
        message += ". It will run, on positions that it was never trained on"
        return finding("sequence-too-long", message, severity="warning", file=file)
    fix = f"Truncate the rows to {model.positions} tokens."
    severity: Severity = "warning" if is_doubtful else "error"
    return finding("token-out-of-range", message, severity=severity, fix=fix, file=file)


def _bad_shape(
    job: Job, subject: str, others: str, severity: Severity, violation: Violation | None = None
) -> Finding:
    assert job.multiple
    multiple, reason = job.multiple
    return finding(
        "sequence-shape",
        f"{subject}, not a multiple of {multiple}{others}: {reason}",
        severity=severity,
        fix=f"Pad each batch, with pad_to_multiple_of={multiple} in the collator.",
        file=str(violation.file) if violation else None,
    )


def setting_problems(job: Job, model: Model | None, limits: Limits) -> Iterator[Finding]:
    """Check the lengths that the job sets, for when those of the data are not known."""
    if model and job.length and limits.length and job.length > limits.length:
        yield _too_long(f"the job allows rows of {job.length} tokens", "", model, True)
    if limits.multiple and job.padded_to:
        yield _bad_shape(job, f"batches are padded to {job.padded_to}", "", "error")
    elif limits.multiple:
        yield _bad_shape(job, "nothing pads the batches, so a length may be", "", "warning")


def tokenizer_problems(
    job: Job, model: Model, tokenizer: Tokenizer | None, rows: int
) -> Iterator[Finding]:
    table = f"and {model.name} has an embedding of {rows} rows"
    fix = f"Pad with an existing token (tokenizer.pad_token = tokenizer.eos_token), or {_RESIZE}."
    beyond = {t: i for t, i in tokenizer.vocabulary.items() if i >= rows} if tokenizer else {}
    is_added = job.adds_pad_token and not job.resizes_embeddings
    if tokenizer and tokenizer.pad in beyond:
        message = f"the pad token {tokenizer.pad!r} has id {beyond[tokenizer.pad]}, {table}"
        yield finding("token-out-of-range", message, fix=fix)
    elif tokenizer and is_added and tokenizer.size >= rows and "[PAD]" not in tokenizer.vocabulary:
        message = f"the script adds a pad token, which gets id {tokenizer.size}, {table}"
        severity: Severity = "warning" if tokenizer.pad else "error"
        yield finding("token-out-of-range", message, fix=fix, severity=severity)
    elif model.pad_id is not None and model.pad_id >= rows:
        message = f"pad_token_id in config.json is {model.pad_id}, {table}"
        yield finding("token-out-of-range", message, fix=fix)
    elif beyond:
        first = min(beyond, key=beyond.__getitem__)
        message = f"the tokenizer's {first!r} has id {beyond[first]}, {table}"
        fix = f"If the data may hold them, {_RESIZE}."
        yield finding("token-out-of-range", message, severity="warning", fix=fix)
