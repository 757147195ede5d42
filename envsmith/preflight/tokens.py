"""The data and the tokenizer against the model's tables."""

from __future__ import annotations

from collections.abc import Iterator

from envsmith.findings import Finding, Severity, finding
from envsmith.preflight.job import Job
from envsmith.preflight.model import Model
from envsmith.preflight.scan import IGNORED_LABEL, DataScan, Limits, Offence, Test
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


def data_faults(
    survey: DataScan, job: Job, model: Model | None, tokenizer: Tokenizer | None
) -> Iterator[Finding]:
    offences, limits = survey.offences, survey.limits
    tables: dict[Test, int | None]
    tables = {"id": limits.ids, "label": limits.labels, "class": limits.classes}
    for test, limit in tables.items():
        if limit and (offence := offences.get(test)):
            is_token = test == "id" or (test == "label" and (not model or model.task == "tokens"))
            yield _out_of_range(offence, test, limit, is_token, model, tokenizer)
    if model and (offence := offences.get("length")):
        # A trainer that is told a length cuts the rows that it tokenises, and some cut all.
        may_be_cut = job.length is not None and job.length <= (limits.length or 0)
        subject = f"{offence.place} has {offence.value} tokens"
        others = f"; {offence.count} rows are too long, the longest with {offence.worst}"
        yield _too_long(subject, others, model, may_be_cut, offence)
    if job.multiple and (offence := offences.get("multiple")):
        yield _bad_shape(
            job,
            f"{offence.place} has {offence.value} tokens",
            f" ({offence.count} such rows)",
            "error",
            offence,
        )


def _out_of_range(
    offence: Offence,
    test: str,
    limit: int,
    is_token: bool,
    model: Model | None,
    tokenizer: Tokenizer | None,
) -> Finding:
    table = f"an embedding of {limit} rows" if is_token else f"{limit} classes"
    owner = model.name if model else "the model"
    message = f"{offence.place} is {offence.value}, and {owner} has {table}"
    if offence.count > 1:
        largest = f", up to {offence.worst}" if offence.worst >= limit else ""
        message += (
            f"; {offence.count} {'ids' if test == 'id' else 'labels'} are out of range{largest}"
        )
    fix = None
    if offence.value < 0:
        fix = f"Pad ids with the pad token's id, and labels with {IGNORED_LABEL}."
    elif not is_token:
        fix = "Number the classes from 0, or load the model with a larger num_labels."
    elif offence.worst < max(tokenizer.size if tokenizer else 0, limit + 1):
        fix = f"That is an added token, such as a pad token: {_RESIZE}. "
        fix += "If the job does so, pass --embedding-size."
    return finding(
        "token-out-of-range", message, fix=fix, file=str(offence.file), evidence=[offence.place]
    )


def _too_long(
    subject: str, others: str, model: Model, is_doubtful: bool, offence: Offence | None = None
) -> Finding:
    message = f"{subject}, and {model.name} has {model.positions} positions{others}"
    file = str(offence.file) if offence else None
    if model.family.positions == "rotary":
        message += ". It will run, on positions that it never learnt"
        return finding("sequence-too-long", message, severity="warning", file=file)
    fix = f"Truncate the rows to {model.positions} tokens."
    severity: Severity = "warning" if is_doubtful else "error"
    return finding("token-out-of-range", message, severity=severity, fix=fix, file=file)


def _bad_shape(
    job: Job, subject: str, others: str, severity: Severity, offence: Offence | None = None
) -> Finding:
    assert job.multiple
    multiple, reason = job.multiple
    return finding(
        "sequence-shape",
        f"{subject}, not a multiple of {multiple}{others}: {reason}",
        severity=severity,
        fix=f"Pad each batch, with pad_to_multiple_of={multiple} in the collator.",
        file=str(offence.file) if offence else None,
    )


def setting_faults(
    job: Job, model: Model | None, limits: Limits, has_lengths: bool
) -> Iterator[Finding]:
    """What the job's own lengths show, where the data's are not known."""
    if has_lengths:
        return
    if model and job.length and limits.length and job.length > limits.length:
        yield _too_long(f"the job allows rows of {job.length} tokens", "", model, True)
    if limits.multiple and job.padded_to:
        yield _bad_shape(job, f"batches are padded to {job.padded_to}", "", "error")
    elif limits.multiple:
        yield _bad_shape(job, "nothing pads the batches, so a length may be", "", "warning")


def tokenizer_faults(
    job: Job, model: Model, tokenizer: Tokenizer | None, rows: int
) -> Iterator[Finding]:
    table = f"and {model.name} has an embedding of {rows} rows"
    fix = f"Pad with an existing token (tokenizer.pad_token = tokenizer.eos_token), or {_RESIZE}."
    beyond = {t: i for t, i in tokenizer.vocabulary.items() if i >= rows} if tokenizer else {}
    if tokenizer and tokenizer.pad in beyond:
        message = f"the pad token {tokenizer.pad!r} has id {beyond[tokenizer.pad]}, {table}"
        yield finding("token-out-of-range", message, fix=fix)
    elif (
        tokenizer
        and job.adds_pad_token
        and not job.resizes_embeddings
        and tokenizer.size >= rows
        and "[PAD]" not in tokenizer.vocabulary
    ):
        message = f"the script adds a pad token, which gets id {tokenizer.size}, {table}"
        yield finding(
            "token-out-of-range", message, fix=fix, severity="warning" if tokenizer.pad else "error"
        )
    elif model.pad_id is not None and model.pad_id >= rows:
        message = f"pad_token_id in config.json is {model.pad_id}, {table}"
        yield finding("token-out-of-range", message, fix=fix)
    elif beyond:
        first = min(beyond, key=beyond.__getitem__)
        message = f"the tokenizer's {first!r} has id {beyond[first]}, {table}"
        fix = f"If the data may hold them, {_RESIZE}."
        yield finding("token-out-of-range", message, severity="warning", fix=fix)
