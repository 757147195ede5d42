"""The signs that a stretch of a log shows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from envsmith.analysis.binary.symbols import demangle
from envsmith.explain.blame import is_between_packages, packages_in
from envsmith.explain.log_lines import EXCEPTION, LogLine
from envsmith.model.error_patterns import LogPattern, PatternSet, log_patterns, spans

# An error that matches no sign.
OTHER_ERROR = LogPattern("")
_WARNING = re.compile(r"[Ww]arning\b|\bWARN(ING)?\b|^\[?W\d{0,4} ")
_CHATTER = re.compile(r"\b(INFO|DEBUG)\b|^\[?I\d{4} ")
_ERROR = re.compile(r"[Ee]rror ?:|ERROR|fatal|NCCL WARN|Assertion")
_CONTEXT_LINES = 120
_EXCERPT = 240
_LONGEST_WRAPPED_MATCH = 200
_MOST_MATCHES = 8

Span = tuple[int, int]


@dataclass(frozen=True)
class Sighting:
    sign: LogPattern
    place: tuple[int, ...]
    line: int
    text: str
    # The job went on after printing it.
    is_warning: bool = False
    packages: tuple[str, ...] = ()
    symbol: str | None = None
    # It stands in an error, and not merely on some line.
    is_raised: bool = False


@cache
def _patterns() -> PatternSet:
    return PatternSet(sign.pattern for sign in log_patterns())


def sightings_in(lines: Sequence[LogLine]) -> Iterator[Sighting]:
    # How much of each line belongs to a match that began on an earlier one.
    taken: dict[tuple[int, int], int] = {}
    for line in lines:
        if line.is_source or not line.text:
            continue
        pieces = [line, *line.continuations()]
        joined = line.text + "".join(piece.text.strip() for piece in pieces[1:])
        claimed: list[Span] = [(0, taken.pop(line.place, 0))]
        is_known = claimed[0][1] > 0
        for index in _patterns().matching(joined):
            sign = log_patterns()[index]
            for start, end in _matches(sign, line.text, joined):
                if any(start < other[1] and other[0] < end for other in claimed):
                    continue
                if sighting := _sighting(sign, pieces, (start, end)):
                    claimed.append((start, end))
                    taken |= _overhang(pieces, end)
                    is_known = True
                    yield sighting
        if not is_known and EXCEPTION.match(line.text) and not _is_ignored(line):
            yield Sighting(OTHER_ERROR, line.place, line.number, _excerpt(line.text, (0, 0)))


def _matches(sign: LogPattern, text: str, joined: str) -> list[Span]:
    own = [span for span, _ in zip(spans(sign.pattern, text), range(_MOST_MATCHES), strict=False)]
    if len(joined) == len(text) or (own and sign.role != "harmless"):
        return own
    longest = len(joined) if sign.role == "harmless" else _LONGEST_WRAPPED_MATCH
    return [
        (start, end)
        for start, end in spans(sign.pattern, joined)
        if start < len(text) and end - start <= longest
        # A pattern that begins with `.*` must find its words on this line.
        if own or ".*" not in sign.pattern or sign.role != "harmless"
    ]


def _overhang(pieces: list[LogLine], end: int) -> dict[tuple[int, int], int]:
    lengths = {}
    end -= len(pieces[0].text)
    for piece in pieces[1:]:
        if end > 0:
            lengths[piece.place] = end
        end -= len(piece.text.strip())
    return lengths


def _sighting(sign: LogPattern, pieces: list[LogLine], span: Span) -> Sighting | None:
    line = pieces[0]
    if sign.role in ("harmless", "echo"):
        return Sighting(sign, line.place, line.number, _excerpt(line.text, span))
    opening = _opening(line)
    lead = (opening + line.text[: span[0]])[-_EXCERPT * 2 :]
    is_error = bool(EXCEPTION.match(opening or line.text) or _ERROR.search(lead))
    is_warning = sign.role == "warning" or (not is_error and bool(_WARNING.search(lead)))
    if not is_error and not is_warning and _CHATTER.search(lead):
        return None
    context = list(line.preceding(_CONTEXT_LINES))
    if sign.after and not any(any(spans(sign.after, other.text)) for other in (line, *context)):
        return None
    text = _excerpt(" ".join(_message(pieces, span[1])), span)
    if sign.role == "in-library" and (
        is_warning or _is_ignored(line) or not is_between_packages(opening + text, context)
    ):
        return None
    symbol = _symbol(pieces, span[0])
    packages = packages_in(opening + text, context)
    return Sighting(
        sign, (*line.place, span[0]), line.number, text, is_warning, packages, symbol, is_error
    )


def _opening(line: LogLine) -> str:
    """The earlier lines of the message of which this one is a wrapped part."""
    texts = []
    for other in line.preceding(4):
        if other.frame or other.is_source or not other.wraps():
            break
        texts.append(other.text.strip())
    return "".join(reversed(texts))


def _message(pieces: list[LogLine], end: int) -> list[str]:
    """The lines that the match touches; and one more of an exception, whose subject may follow."""
    count = 1 + len(_overhang(pieces, end)) + bool(EXCEPTION.match(pieces[0].text))
    return [pieces[0].text, *(piece.text.strip() for piece in pieces[1:count])]


def _excerpt(text: str, span: Span) -> str:
    start, end = max(0, span[0] - _EXCERPT), span[0] + 2 * _EXCERPT
    return ("..." if start else "") + text[start:end].strip() + ("..." if end < len(text) else "")


def _is_ignored(line: LogLine) -> bool:
    """An exception in a destructor, after the real failure."""
    for other in line.preceding(12):
        if other.text.startswith("Exception ignored"):
            return True
        if EXCEPTION.match(other.text):
            break
    return False


def _symbol(pieces: list[LogLine], start: int) -> str | None:
    """Of the ways to join a wrapped name, the longest that is a whole one."""
    text, names = "", []
    for piece in pieces:
        text += piece.text.strip() if text else piece.text
        if match := re.search(r"undefined\s*symbol:\s*([\w$]+)", text[start:]):
            names.append(match[1])
            # Only a name that fills its line, or a line that it shares with nothing, goes on.
            if start + match.end() < len(text) or " " in (piece.after or piece).text.strip(" ,."):
                break
    whole = [name for name in names if demangle(name) != name]
    return whole[-1] if whole else next(iter(names), None)
