"""Test whether a tokenizer made these ids, even though all of them are in range.

A tokenizer gives back its own ids when their text is encoded again. Another tokenizer's ids read
as words in no order, some of whose neighbours merge or split, about as often as when the same ids
are shuffled. So the shuffle shows what foreign ids look like, and whether there are enough to tell.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from envsmith.findings import Finding, Severity, finding
from envsmith.preflight.facts import job_facts
from envsmith.preflight.scan import Sample
from envsmith.preflight.tokenizer import Tokenizer

# Changes that chance does not account for.
_ENOUGH = 5
_LIKE_A_SHUFFLE, _UNLIKE_A_SHUFFLE = 0.45, 0.15
# A prompt and its answer are often encoded apart. Such seams all touch the same one or two tokens.
_SEAMS = 2
_LONGEST_WORD = 6
_MOST_TOKENS = 60_000
_SHOWN = 16


@dataclass(frozen=True)
class RoundTrip:
    """How much some ids change when they are decoded and encoded again."""

    # Distinct pairs of neighbouring ids and distinct changes, so that a template counts once.
    pairs: int
    changes: int
    changes_if_shuffled: float

    @property
    def is_foreign(self) -> bool:
        return self.changes >= max(_ENOUGH, _LIKE_A_SHUFFLE * self.changes_if_shuffled)

    @property
    def is_own(self) -> bool:
        expected = self.changes_if_shuffled
        return expected >= 2 * _ENOUGH and self.changes <= _UNLIKE_A_SHUFFLE * expected


def round_trip(rows: Iterable[Sequence[int]], tokenizer: Tokenizer) -> RoundTrip:
    runs = list(dict.fromkeys(tuple(run) for row in rows for run in _runs(row, tokenizer)))
    pairs, changes = _changes(runs, tokenizer)
    ids = [id_ for run in runs for id_ in run]
    random.Random(0).shuffle(ids)
    shuffled = [ids[start : start + 64] for start in range(0, len(ids), 64)]
    other_pairs, other_changes = _changes(shuffled, tokenizer)
    return RoundTrip(pairs, changes, pairs * other_changes / max(other_pairs, 1))


def _runs(row: Sequence[int], tokenizer: Tokenizer) -> list[list[int]]:
    """Split a row into the stretches of text between its special tokens."""
    groups = groupby(row, lambda id_: 0 <= id_ < tokenizer.size and id_ not in tokenizer.markers)
    return [list(run) for is_text, run in groups if is_text]


def _changes(runs: Iterable[Sequence[int]], tokenizer: Tokenizer) -> tuple[int, int]:
    """Count the pairs of neighbouring ids, and the places that change on encoding again."""
    pairs: set[tuple[int, int]] = set()
    places: set[frozenset[int]] = set()
    for run in runs:
        again = set(pairwise(tokenizer.encode(tokenizer.decode(run))))
        # A run may have been cut inside a word or a character, at either end.
        start = max(_edge(run, tokenizer), _first_word(run, tokenizer))
        own = list(pairwise(run[start : len(run) - _edge(run[::-1], tokenizer)]))
        pairs.update(own)
        for survives, group in groupby(own, again.__contains__):
            broken = [] if survives else list(group)
            # Its first and last tokens are only neighbours of those that changed.
            inner = [right for _, right in broken[:-1]] or [id_ for pair in broken for id_ in pair]
            places.update(frozenset(inner[i : i + 4]) for i in range(0, max(len(inner) - 1, 1), 4))
    places.discard(frozenset())
    for _ in range(_SEAMS):
        for seam, _count in Counter(id_ for place in places for id_ in place).most_common(1):
            places = {place for place in places if seam not in place}
    return len(pairs), len(places)


def _edge(run: Sequence[int], tokenizer: Tokenizer) -> int:
    """Count the first token, and any after it that are only part of a character."""
    whole = (n for n, id_ in enumerate(run[:4]) if "\ufffd" not in tokenizer.decode([id_]))
    return 1 + next(whole, 3)


def _first_word(run: Sequence[int], tokenizer: Tokenizer) -> int:
    """Count the first word's tokens. SentencePiece splits a cut word as if it were whole."""
    ends = (n for n in range(1, _LONGEST_WORD) if " " in tokenizer.decode(run[: n + 1]).strip())
    return next(ends, 0)


def check_origin(
    samples: Sequence[Sample], tokenizer: Tokenizer
) -> tuple[list[Finding], list[str]]:
    """Return findings and what is unchecked. A single file, or only the labels, may be stale."""
    labels = [sample for sample in samples if sample.is_labels]
    samples = [sample for sample in samples if not sample.is_labels]
    files = [list(group) for _, group in groupby(samples, lambda sample: sample.file)]
    is_confirmed = False
    for group in filter(None, [*files, samples if len(files) > 1 else [], labels]):
        group = _thinned(group, max(_MOST_TOKENS // max(len(files), 1), _MOST_TOKENS // 6))
        trip = round_trip((sample.ids for sample in group), tokenizer)
        is_confirmed |= trip.is_own and not group[0].is_labels
        maker = None if trip.is_own else _likely_maker(group, tokenizer, trip)
        reasons = [f"they read as English in {maker}'s"] if maker else []
        if trip.is_foreign:
            reasons.append(
                f"encoding their text again changes {trip.changes} places among {trip.pairs} "
                "sampled pairs, and its own ids come back as they were"
            )
        if reasons:
            worst = max(
                group, key=lambda sample: _changes(_runs(sample.ids, tokenizer), tokenizer)[1]
            )
            return [_mismatch(worst, tokenizer, "; ".join(reasons))], []
    if is_confirmed:
        return [], []
    if any(sample.text for sample in samples):
        return list(filter(None, [_against_text(samples, tokenizer)])), []
    whole = [sample for sample in samples if sample.is_whole]
    if whole and tokenizer.frame and not any(set(s.ids) & tokenizer.markers for s in samples):
        frame = " ".join(tokenizer.decode([id_]) for id_ in tokenizer.frame)
        reason = f"no sampled row has the {frame} that it adds"
        return [_mismatch(whole[0], tokenizer, reason, "warning")], []
    return [], ["which tokenizer made the ids: there are too few different ones to be sure"]


def _thinned(samples: list[Sample], tokens: int) -> list[Sample]:
    return samples[:: max(1, sum(len(sample.ids) for sample in samples) // tokens)]


def _against_text(samples: Sequence[Sample], tokenizer: Tokenizer) -> Finding | None:
    """Rows may be wrapped in a template, or packed; but some of the text's pairs must be there."""
    with_text = [(s, s.text) for s in _thinned(list(samples), _MOST_TOKENS // 6) if s.text]
    pairs = [(sample, set(pairwise(tokenizer.encode(text)))) for sample, text in with_text]
    complete = [(sample, own) for sample, own in pairs if len(own) >= 3 and sample.is_whole]
    if not complete or any(own & set(pairwise(sample.ids)) for sample, own in pairs):
        return None
    reason = f"it encodes the text of all {len(complete)} sampled rows to other ids"
    return _mismatch(complete[0][0], tokenizer, reason)


def _likely_maker(samples: Sequence[Sample], tokenizer: Tokenizer, trip: RoundTrip) -> str | None:
    counts = Counter(id_ for sample in samples for id_ in sample.ids)
    text = sum(count for id_, count in counts.items() if id_ not in tokenizer.markers)
    words = job_facts().common_words
    spaced = (f"word {word}" if word.isalpha() else f"word{word}" for word in words)
    own = {id_ for phrase in spaced for id_ in tokenizer.encode(phrase)[-1:]}
    for name, ids in job_facts().common_ids.items():
        telling = {id_ for id_ in ids if id_ in counts and id_ not in own}
        # Digits and letters are common in many texts, whatever their ids mean elsewhere.
        if not trip.changes:
            telling = {id_ for id_ in telling if not _is_character(id_, tokenizer)}
        is_varied = ids[0] in counts and len(telling) >= 4
        share = sum(counts[id_] for id_ in telling)
        if is_varied and share >= max(0.15 * text, 1.5 * sum(counts[id_] for id_ in own)):
            return name
    return None


def _is_character(id_: int, tokenizer: Tokenizer) -> bool:
    return id_ < tokenizer.size and len(tokenizer.decode([id_]).strip()) <= 1 and id_ < 256


def _mismatch(
    sample: Sample, tokenizer: Tokenizer, reason: str, severity: Severity = "error"
) -> Finding:
    ids = [id_ for run in _runs(sample.ids, tokenizer) for id_ in run][:_SHOWN]
    verb = "were not" if severity == "error" else "may not have been"
    return finding(
        "tokenizer-mismatch",
        f"the {'labels' if sample.is_labels else 'ids'} in {sample.file} {verb} made by the "
        f"tokenizer of {tokenizer.name}: {reason}",
        severity=severity,
        file=str(sample.file),
        evidence=[f"it reads row {sample.row} as: {tokenizer.decode(ids)!r}"],
    )


def compare_tokenizers(other: Tokenizer, tokenizer: Tokenizer, relation: str) -> Finding | None:
    """Tokens that only one of them has, as after adding some, are no disagreement."""
    shared = other.vocabulary.keys() & tokenizer.vocabulary.keys()
    moved = sorted(t for t in shared if other.vocabulary[t] != tokenizer.vocabulary[t])
    smaller = min(len(other.vocabulary), len(tokenizer.vocabulary))
    if len(shared) - len(moved) >= 0.9 * smaller:
        return None
    return finding(
        "tokenizer-mismatch",
        f"{other.name}, the tokenizer {relation}, is not that of {tokenizer.name}: "
        f"only {len(shared) - len(moved)} of {smaller} tokens have the same id in both",
        evidence=[
            f"{t!r} is {other.vocabulary[t]}, not {tokenizer.vocabulary[t]}" for t in moved[:3]
        ],
    )
