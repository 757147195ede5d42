"""Recognise a cause in the text of an error."""

from __future__ import annotations

import re

from envsmith.findings import catalogue

_UNDEFINED_SYMBOL = re.compile(r"undefined symbol: ([\w$.]+)")
_MISSING_LIBRARY = re.compile(r"([\w.+-]+\.so[.\d]*): cannot open shared object")


def cause_in(text: str) -> str | None:
    for name, cause in catalogue().items():
        if any(re.search(pattern, text, re.MULTILINE) for pattern in cause.patterns):
            return name
    return None


def undefined_symbol_in(text: str) -> str | None:
    match = _UNDEFINED_SYMBOL.search(text)
    return match[1] if match else None


def missing_library_in(text: str) -> str | None:
    match = _MISSING_LIBRARY.search(text)
    return match[1] if match else None
