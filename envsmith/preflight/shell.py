"""A line of shell as its commands, each with the folder and the variables that it runs with."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

from envsmith.errors import UsageError

# shlex cannot tell an operator from a quoted one, or the end of a line from a space.
_TOKEN = re.compile(
    r"""
      (?P<space> \\?\n(?=\s*-) | \\(?=\s|$)\n? | [^\S\n]+ | \#.* )
    | (?P<redirection> &>>? | \d*[<>]+&? )
    | (?P<separator> [;&|\n()] )
    | (?P<word> (?: \$\((?:[^()]|\([^()]*\))*+\) | `[^`]*` | "(?:\\[\s\S]|[^"\\])*+" | '[^']*'
                  | \\. | [^\s;&|()<>'"\\] )++ )
    | (?P<unclosed> . )
    """,
    re.VERBOSE,
)
_OPERATOR = re.compile(r"[;&|()\\]{1,2}|[\d&]?[<>].*")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELLS = ("bash", "sh", "zsh")


@dataclass(frozen=True)
class ShellCommand:
    """One command of a shell line, with its variables expanded."""

    words: tuple[str, ...] = ()
    folder: Path = Path()
    # Those that it inherits.
    variables: Mapping[str, str] = field(default_factory=dict)


def commands_of(arguments: Sequence[str], variables: Mapping[str, str]) -> list[ShellCommand]:
    """One argument is a quoted line. Several were split by the user's shell already."""
    line = arguments[0] if len(arguments) == 1 else " ".join(map(_requoted, arguments))
    try:
        return list(_Shell(Path(), dict(variables), set(variables)).run(line))
    except ValueError as error:
        message = f"cannot split the command: {error}"
        raise UsageError.because("bad-input", message, "Close its quotes.") from error


def _requoted(word: str) -> str:
    if _OPERATOR.fullmatch(word):
        return word
    return f"{shlex.quote(word[:-1])};" if word.endswith(";") else shlex.quote(word)


def _split(line: str) -> Iterator[tuple[list[str], str]]:
    """Yield each command's words, still in their quotes, and the separator that ends it."""
    words: list[str] = []
    is_redirected = False
    for token in _TOKEN.finditer(line):
        if token.lastgroup == "unclosed":
            raise ValueError("No closing quotation")
        if token.lastgroup == "separator":
            yield words, token[0]
            words = []
        elif token.lastgroup == "word" and not is_redirected:
            words.append(token[0].replace("\\\n", " "))
        if token.lastgroup != "space":
            is_redirected = token.lastgroup == "redirection"
    yield words, ""


@dataclass
class _Shell:
    folder: Path
    variables: dict[str, str]
    exported: set[str]

    def run(self, line: str) -> Iterator[ShellCommand]:
        shells = [self]
        for quoted, end in _split(line):
            yield from shells[-1]._run([w for word in quoted for w in shells[-1]._expanded(word)])
            if end == "(":
                shells.append(shells[-1]._child())
            elif end == ")" and len(shells) > 1:
                shells.pop()

    def _child(self) -> _Shell:
        return replace(self, variables=dict(self.variables), exported=set(self.exported))

    def _expanded(self, word: str) -> list[str]:
        """What needs more than a known variable is left as it is written."""
        if "$(" in word or "`" in word:
            return [word]
        known = {} if "'" in word else self.variables
        if ASSIGNMENT.match(word) or '"' in word:
            return [Template(text).safe_substitute(known) for text in shlex.split(word)]
        return shlex.split(Template(word).safe_substitute(known))

    def _run(self, words: list[str]) -> Iterator[ShellCommand]:
        program, *rest = words or [""]
        if all(map(ASSIGNMENT.match, words)):
            self.variables |= assignments(words)
        elif program == "export":
            self.variables |= assignments(rest)
            self.exported |= {word.partition("=")[0] for word in rest}
        elif program == "unset":
            self.variables = {k: v for k, v in self.variables.items() if k not in rest}
        elif program == "cd" and len(rest) == 1 and os.path.isdir(folder := self._place(rest[0])):
            self.folder = folder
        elif (start := _start_of_inner_line(words)) is not None:
            inner, given = self._child(), assignments(words[:start])
            inner.variables |= given
            inner.exported |= given.keys()
            yield from inner.run(words[start])
        else:
            inherited = {k: v for k, v in self.variables.items() if k in self.exported}
            yield ShellCommand(tuple(words), self.folder, inherited)

    def _place(self, name: str) -> Path:
        return self.folder / os.path.expanduser(name)


def assignments(words: Sequence[str]) -> dict[str, str]:
    """Find NAME=value words, also inside a flag such as srun's `--export=ALL,NAME=value`."""
    values: dict[str, str] = {}
    for word in words:
        parts = re.split(r",(?=\w+=)", word.partition("=")[2]) if word[:2] == "--" else [word]
        values |= {match[1]: match[2] for part in parts if (match := ASSIGNMENT.match(part))}
    return values


def _start_of_inner_line(words: Sequence[str]) -> int | None:
    """Return the index of LINE in a command such as `srun bash -c LINE`."""
    for index in range(2, len(words)):
        if Path(words[index - 2]).name in _SHELLS and re.fullmatch(r"-[a-z]*c", words[index - 1]):
            return index
    return None
