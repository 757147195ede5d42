"""One pass over the data: every id, label and length against the limits, and a sample of rows."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from envsmith.preflight.data.batch import LONGEST_TEXT, Advance, Batch, Column, UnreadableError
from envsmith.preflight.data.columns import BARE_COLUMN, is_labels
from envsmith.preflight.data.files import batches_in
from envsmith.util.progress import Progress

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
    part: str
    count: int = 0
    worst: int = 0

    @property
    def place(self) -> str:
        parts = [f"row {self.row}"] * (self.row is not None)
        parts += [f"position {self.position}"] * (self.position is not None)
        return f"{', '.join(parts)} of {self.column} in {_within(self.file, self.part)}"


def _within(path: Path, part: str) -> str:
    return f"{path}, under {part}" if part else str(path)


@dataclass(frozen=True)
class Sample:
    file: Path
    row: int
    ids: list[int]
    is_whole: bool
    text: str | None
    is_labels: bool = False


@dataclass
class DataScan:
    limits: Limits
    files: int = 0
    sampled_files: int = 0
    rows: int = 0
    tokens: int = 0
    longest: int = 0
    offences: dict[Test, Offence] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    unchecked: dict[str, None] = field(default_factory=dict)

    def read(self, path: Path, advance: Advance, is_sampled: bool) -> None:
        # Some files are read a column at a time, so each column of each part counts its own rows.
        seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        batches: Counter[str] = Counter()
        is_flat, noted = False, len(self.unchecked)
        try:
            for batch in batches_in(path, advance):
                if batch.without_ids and batch.rows and not (seen or batch.columns or batch.part):
                    # It is still text, and the rest is not worth the wait.
                    raise UnreadableError(f"it has no input_ids (its columns: {batch.without_ids})")
                for column in self._checkable(path, batch):
                    before = seen[batch.part][column.name]
                    self._judge(path, batch, column, before)
                    batches[column.name] += 1
                    # Batches 1, 2, 4 and so on, for rows from all over a file of any size.
                    is_due = is_sampled and batches[column.name].bit_count() == 1
                    if is_due and not column.is_scalar:
                        self._sample(path, batch, column, before)
                    is_flat = batch.is_flat
                    seen[batch.part][column.name] += column.values.size if is_flat else batch.rows
            if not seen and len(self.unchecked) == noted:
                raise UnreadableError("it has no ids")
        except UnreadableError as error:
            self.unchecked[f"{'the rest of ' if seen else ''}{path}: {error}"] = None
        self.files += bool(seen)
        self.sampled_files += bool(seen) and is_sampled
        self.rows += 0 if is_flat else sum(max(rows.values()) for rows in seen.values())

    def _checkable(self, path: Path, batch: Batch) -> list[Column]:
        """And note all else in the batch that may be ids."""
        # One number a row is a count or a key, unless it is a label.
        columns = [c for c in batch.columns if is_labels(c.name) or not c.is_scalar]
        reasons = list(batch.unchecked)
        if any(column.is_scalar and column.name == BARE_COLUMN for column in batch.columns):
            reasons.append(f"{BARE_COLUMN}, which is one number a row")
        if batch.without_ids:
            reasons.append(f"rows that have no input_ids (their columns: {batch.without_ids})")
        self.unchecked |= dict.fromkeys(f"in {_within(path, batch.part)}, {why}" for why in reasons)
        return columns

    def _judge(self, path: Path, batch: Batch, column: Column, before: int) -> None:
        values, limits = column.values, self.limits
        is_label = is_labels(column.name)
        test: Test = "class" if is_label and column.is_scalar else "label" if is_label else "id"
        limit = {"id": limits.ids, "label": limits.labels, "class": limits.classes}[test]
        if limit is None and (test == "class" or (is_label and limits.ids)):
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
                    batch.part,
                )
                self._add(test, first, values[bad])
        self.tokens += 0 if is_label else values.size
        if batch.is_flat or column.is_scalar:
            return
        lengths = np.diff(column.offsets) if column.lengths is None else column.lengths
        self.longest = max(self.longest, int(lengths.max(initial=0)))
        if limits.length and not is_label:
            self._add_rows("length", path, batch, column, before, lengths, lengths > limits.length)
        if limits.multiple and not is_label:
            self._add_rows(
                "multiple", path, batch, column, before, lengths, lengths % limits.multiple != 0
            )

    def _add_rows(
        self,
        test: Test,
        path: Path,
        batch: Batch,
        column: Column,
        before: int,
        lengths: NDArray[Any],
        bad: NDArray[Any],
    ) -> None:
        if bad.any():
            row = int(bad.argmax())
            self._add(
                test,
                Offence(path, column.name, before + row, None, int(lengths[row]), batch.part),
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
            kept = text[:LONGEST_TEXT] if isinstance(text, str) else None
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


def survey(files: Sequence[Path], limits: Limits, progress: Progress) -> DataScan:
    result = DataScan(limits)
    total = sum(os.path.getsize(path) for path in files if os.path.isfile(path))
    step = -(-len(files) // _SAMPLED_FILES)
    with (progress if total > _WORTH_A_BAR else Progress()).transfer(
        "Reading the data", total
    ) as advance:
        for index, path in enumerate(files):
            result.read(path, advance, is_sampled=index % step == 0)
    return result
