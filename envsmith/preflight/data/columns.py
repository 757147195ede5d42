"""Which columns hold ids, by their names; and which others may."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

TEXT_COLUMN = "text"
# For ids that come with no name.
BARE_COLUMN = "input_ids"
_IDS = re.compile(
    r"(\w+_)?input_ids(_\w+)?|token_ids|tokens|ids|(prompt|completion|chosen|rejected)_ids"
)
_LABELS = re.compile(r"(\w+_)?labels|label(_ids)?")
_NO_IDS = re.compile(r"(?i)mask|offset|ind(ex|ices)|idx|length|position|type_ids")


@lru_cache(maxsize=1024)
def is_ids(name: object) -> bool:
    return isinstance(name, str) and _IDS.fullmatch(name) is not None


@lru_cache(maxsize=1024)
def is_labels(name: object) -> bool:
    return isinstance(name, str) and _LABELS.fullmatch(name) is not None


def is_ids_or_labels(name: object) -> bool:
    return is_ids(name) or is_labels(name)


@lru_cache(maxsize=1024)
def cannot_be_ids(name: object) -> bool:
    return _NO_IDS.search(str(name)) is not None


def names_if_no_ids(names: Iterable[object]) -> str | None:
    """List these columns for a message if none holds ids. Labels alone have theirs elsewhere."""
    names = list(names)
    if any(map(is_ids, names)) or (names and all(map(is_labels, names))):
        return None
    return ", ".join(str(name)[:40] for name in names[:8]) or "none"


def unread_id_columns(row: Mapping[Any, Any]) -> Iterator[str]:
    """Describe the columns that are not read but may be ids, since they are lists of integers."""
    for name, value in row.items():
        if not is_ids_or_labels(name) and _holds_numbers({name: value}):
            yield f"{str(name)[:40]}, whose numbers envsmith does not know as ids or labels"


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, dict):
        return any(
            not isinstance(inner, str) and not cannot_be_ids(name) and _holds_numbers(inner)
            for name, inner in value.items()
        )
    if isinstance(value, list | tuple) and value:
        return type(value[0]) is int or any(map(_holds_numbers, value))
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.size > 0
