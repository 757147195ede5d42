"""Parse booleans and sizes as people write them."""

from __future__ import annotations

import re
from collections.abc import Mapping

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHORT_FORMS = {"t": True, "y": True, "1": True, "f": False, "n": False, "0": False}


def parse_boolean(text: str, *, short_forms: bool = True) -> bool | None:
    """Return None if the text means neither true nor false."""
    return (_WORDS | _SHORT_FORMS if short_forms else _WORDS).get(text.lower())


def parse_size(text: str, units: Mapping[str, int], most_digits: int) -> float | None:
    """Return None for bad text. The caller gives the units: GB is 10^9 on disk and 2^30 in RAM."""
    match = re.fullmatch(rf"([0-9]{{1,{most_digits}}}(?:\.[0-9]+)?) ?([a-z]*)", text.lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
