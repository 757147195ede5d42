"""One pass over the data: every id, label and length against the limits, and a sample of rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from envsmith.preflight.data.batch import Advance, Batch, Column, UnreadableError, is_labels
from envsmith.preflight.data.files import batches_in
from envsmith.progress import Progress

IGNORED_LABEL = -100
_WORTH_A_BAR = 32 << 20
_SAMPLED_FILES, _SAMPLED_ROWS, _SAMPLED_TOKENS = 24, 48, 256
Test = Literal["id", "label", "class", "length", "multiple"]


@dataclass(frozen=True)
class Limits:
    ids: int | None = None
    # For labels that are lists, and for those that are one number a row.
    labels: int | None = None
    classes: int | None = None
    length: int | None = None
    multiple: int | None = None


@dataclass
class Offence:
    """The first of its kind, and how many there are."""

    file: Path
    column: str
    # None where the file is one run of tokens.
    row: int | None
    position: int | None
    value: int
    count: int = 0
    worst: int = 0

    @property
    def place(self) -> str:
        parts = [f"row {self.row}"] * (self.row is not None)
        parts += [f"position {self.position}"] * (self.position is not None)
        return f"{', '.join(parts)} of {self.column} in {self.file}"


@dataclass(frozen=True)
class Sample:
    file: Path
    row: int
    ids: list[int]
    is_whole: bool
    text: str | None
    is_labels: bool = False


@dataclass
class Survey:
    limits: Limits
    files: int = 0
    rows: int = 0
    tokens: int = 0
    longest: int = 0
    offences: dict[Test, Offence] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    unchecked: dict[str, None] = field(default_factory=dict)

    def read(self, path: Path, advance: Advance, is_sampled: bool) -> None:
        # Some files are read a column at a time, so each column counts its own rows.
        seen: Counter[str] = Counter()
        batches: Counter[str] = Counter()
        is_flat = False
        try:
            for batch in batches_in(path, advance):
                self.unchecked |= dict.fromkeys(f"in {path}, {why}" for why in batch.unchecked)
                # One number a row under such a name is a count or a key.
                for column in (c for c in batch.columns if is_labels(c.name) or not c.is_scalar):
                    self._judge(path, batch, column, seen[column.name])
                    batches[column.name] += 1
                    # Batches 1, 2, 4 and so on, for rows from all over a file of any size.
                    is_due = is_sampled and batches[column.name].bit_count() == 1
                    if is_due and not column.is_scalar:
                        self._sample(path, batch, column, seen[column.name])
                    seen[column.name] += column.values.size if batch.is_flat else batch.rows
                    is_flat = batch.is_flat
            if not seen:
                raise UnreadableError("it has no ids")
        except UnreadableError as error:
            self.unchecked[f"{'the rest of ' if seen else ''}{path}: {error}"] = None
        self.files += bool(seen)
        self.rows += 0 if is_flat else max(seen.values(), default=0)

    def _judge(self, path: Path, batch: Batch, column: Column, before: int) -> None:
        values, limits = column.values, self.limits
        is_label = is_labels(column.name)
        test: Test = "class" if is_label and column.is_scalar else "label" if is_label else "id"
        limit = {"id": limits.ids, "label": limits.labels, "class": limits.classes}[test]
        if limit is None and test == "class":
            self.unchecked[f"{column.name} in {path}: the model's config names no classes"] = None
        if limit and values.size and (values.max() >= limit or values.min() < 0):
            bad = (values >= limit) | (values < 0)
            if is_label and values.dtype.kind == "i":
                bad &= values != IGNORED_LABEL
            if bad.any():
                index = int(bad.argmax())
                row = int(np.searchsorted(column.offsets, index, "right")) - 1
                position = index - int(column.offsets[row])
                place = (None, before + index) if batch.is_flat else (before + row, position)
                first = Offence(
                    path,
                    column.name,
                    place[0],
                    None if column.is_scalar else place[1],
                    int(values[index]),
                )
                self._add(test, first, values[bad])
        self.tokens += 0 if is_label else values.size
        if batch.is_flat or column.is_scalar:
            return
        lengths = np.diff(column.offsets) if column.lengths is None else column.lengths
        self.longest = max(self.longest, int(lengths.max(initial=0)))
        if limits.length and not is_label:
            self._add_rows("length", path, column, before, lengths, lengths > limits.length)
        if limits.multiple and not is_label:
            self._add_rows(
                "multiple", path, column, before, lengths, lengths % limits.multiple != 0
            )

    def _add_rows(
        self,
        test: Test,
        path: Path,
        column: Column,
        before: int,
        lengths: NDArray[Any],
        bad: NDArray[Any],
    ) -> None:
        if bad.any():
            row = int(bad.argmax())
            self._add(
                test,
                Offence(path, column.name, before + row, None, int(lengths[row])),
                lengths[bad],
            )

    def _add(self, test: Test, offence: Offence, values: NDArray[Any]) -> None:
        first = self.offences.setdefault(test, offence)
        first.count += values.size
        first.worst = max(first.worst, int(values.max()))

    def _sample(self, path: Path, batch: Batch, column: Column, before: int) -> None:
        if is_labels(column.name) and self.limits.labels != self.limits.ids:
            return  # They are classes.
        size = column.values.size
        offsets = (
            np.append(np.arange(0, size, _SAMPLED_TOKENS), size)
            if batch.is_flat
            else column.offsets
        )
        # Short rows hold little evidence each, so more of them are taken.
        wanted = max(
            _SAMPLED_ROWS, _SAMPLED_ROWS * _SAMPLED_TOKENS * (len(offsets) - 1) // max(size, 1)
        )
        for row in range(0, len(offsets) - 1, max(1, (len(offsets) - 1) // min(wanted, 256))):
            start, end = int(offsets[row]), int(offsets[row + 1])
            ids = column.values[start:end]
            # Padding may come first.
            skip = int((ids != ids[0]).argmax()) - 1 if len(ids) > _SAMPLED_TOKENS else 0
            ids = ids[max(skip, 0) :]
            text = batch.text(row) if column.name == "input_ids" and not batch.is_flat else None
            is_whole = not batch.is_flat and len(ids) <= _SAMPLED_TOKENS
            kept = text[: 16 * _SAMPLED_TOKENS] if isinstance(text, str) else None
            self.samples.append(
                Sample(
                    path,
                    before + row,
                    ids[:_SAMPLED_TOKENS].tolist(),
                    is_whole,
                    kept,
                    is_labels(column.name),
                )
            )


def survey(files: Sequence[Path], limits: Limits, progress: Progress) -> Survey:
    result = Survey(limits)
    total = sum(path.stat().st_size for path in files if path.is_file())
    step = -(-len(files) // _SAMPLED_FILES)
    with (progress if total > _WORTH_A_BAR else Progress()).transfer(
        "Reading the data", total
    ) as advance:
        for index, path in enumerate(files):
            result.read(path, advance, is_sampled=index % step == 0)
    return result
