"""What a module may do that no outline can follow. It is found in the text, functions and all."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import re2

_GLOBAL = re.compile(r"(?:^|[:;])[ \t]*global[ \t]+([\w, \t]+)")
_SETS = re.compile(
    r"""(?P<kind>modules|environ)(\[|\.setdefault\()\s*["'](?P<name>[\w.]+)["']\s*(\]\s*=[^=]|,)"""
)
_SETATTR = re.compile(r"setattr\((?!self|cls)(?:\w+\.)*(\w+),")
_STORE = re.compile(
    r"""^[ \t]*(?!self\b|cls\b)[\w.]+\.(\w+)\s*=[^=]|setattr\([\w.]+,\s*["'](\w+)""", re.M
)
# For each feature: words to look for first, and the pattern for a line that has one.
_FEATURES = {
    "writes-names": (
        ("globals()", "vars()", "locals()", "exec(", "_convert_(", "global_enum", "(__name__,"),
        r"globals\(\)|(vars|locals)\(\)\s*[\[.]|=\s*(vars|locals)\(\)|\bexec\(|global_enum"
        r"|_convert_\(|^ {0,4}[\w.]+\(__name__,",
    ),
    "sets-attributes": (
        ("__dict__", "setattr("),
        r"(?<!self)(?<!cls)\.__dict__\s*(\[|\.update)|\bsetattr\((?!self|cls)",
    ),
    "holds-itself": (("modules",), r"modules(\[|\.get\()(__name__|__package__)"),
    "replaces-itself": (
        ("modules[", ".__class__"),
        r"modules\[(__name__|__package__)\](\.__class__)?\s*=[^=]|^ {0,4}\w+\.__class__\s*=[^=]",
    ),
    "aliases-modules": (
        ("modules[", "modules."),
        r"modules\[(?!__name__\]).*\]\s*=[^=]|modules\.(setdefault|update)\(",
    ),
    "hooks-imports": (
        ("meta_path", "path_hooks", "__path__"),
        r"meta_path|path_hooks|__path__\s*(\+?=[^=]|\.(append|insert|extend)|\[:\])",
    ),
    "extends-path": (
        ("sys.path", "addsitedir"),
        r"sys\.path\s*(\.(app|ins|ext)|\+?=|\[)|addsitedir",
    ),
}
_WORDS = ["global ", "modules", "environ", *(w for words, _ in _FEATURES.values() for w in words)]
_ANY_WORD = re2.compile("|".join(map(re.escape, _WORDS)).encode())


def notable_lines(text: str) -> str:
    """All the lines that matter to the next three functions, found in a single pass."""
    data, lines, end = text.encode(errors="replace"), [], 0
    for match in _ANY_WORD.finditer(data):
        if match.start() >= end:
            end = data.find(b"\n", match.start()) + 1 or len(data)
            lines.append(data[data.rfind(b"\n", 0, match.start()) + 1 : end])
    return b"".join(lines).decode()


def features_in(text: str) -> frozenset[str]:
    return frozenset(
        feature
        for feature, (words, pattern) in _FEATURES.items()
        if any(re.search(pattern, line) for line in _lines_with(words, text))
    )


def globals_in(text: str) -> frozenset[str]:
    matches = filter(None, map(_GLOBAL.search, _lines_with(["global "], text)))
    return frozenset(name.strip() for match in matches for name in match[1].split(","))


def settings_in(text: str) -> set[str]:
    """The names that it puts into sys.modules, and as $NAME the variables that it sets.

    Also, as .NAME.*, whatever it calls setattr on.
    """
    matches = filter(None, map(_SETS.search, _lines_with(["modules", "environ"], text)))
    filled = filter(None, map(_SETATTR.search, _lines_with(["setattr("], text)))
    return {
        *(("$" if match["kind"] == "environ" else "") + match["name"] for match in matches),
        *(f".{match[1]}.*" for match in filled),
    }


def stores_in(text: str) -> set[str]:
    """As .name, each attribute that it sets on anything but its own objects."""
    return {f".{assigned or passed}" for assigned, passed in _STORE.findall(text)}


def _lines_with(words: Iterable[str], text: str) -> Iterator[str]:
    for word in words:
        end = 0
        while (found := text.find(word, end)) >= 0:
            end = text.find("\n", found) + 1 or len(text)
            yield text[max(text.rfind("\n", 0, found) + 1, found - 200) : min(end, found + 200)]
