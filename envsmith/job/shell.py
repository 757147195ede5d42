"""Shell text as its commands, each with the folder and the variables that it runs with."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path
from string import Template

from envsmith.errors import UsageError
from envsmith.util.files import read_edited

# shlex cannot tell an operator from a quoted one, or the end of a line from a space.
_TOKEN = re.compile(
    r"""
      (?P<space> \\?\n(?=\s*-) | \\(?=\s|$)\n? | [^\S\n]+ | \#.* )
    | (?P<redirection> &>>? | \d*[<>]+&? )
    | (?P<separator> [;&|\n()] )
    | (?P<array> [A-Za-z_]\w*\+?=\(
                 (?: \#.* | "(?:\\[\s\S]|[^"\\])*+" | '[^']*' | \([^()]*\) | [^()] )*+ \) )
    | (?P<word> (?: \$\{[^{}\s"']*\} | \$\((?:[^()]|\([^()]*\))*+\) | `[^`]*`
                  | "(?:\\[\s\S]|[^"\\])*+" | '[^']*' | \\. | [^\s;&|()<>'"\\] )++ )
    | (?P<unclosed> . )
    """,
    re.VERBOSE,
)
_OPERATOR = re.compile(r"[;&|()\\]{1,2}|[\d&]?[<>].*")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_ARRAY = re.compile(r"(\w+)(\+?)=\((.*)\)", re.DOTALL)
_WHOLE_ARRAY = re.compile(r'"?\$\{(\w+)\[[@*]\]\}"?')
_WITH_DEFAULT = re.compile(r"\$\{(\w+):?[-=]((?:[^{}]|\{\w+\})*)\}")
_HERE_DOCUMENT = re.compile(
    r"""^([^#\n]*?)(?<!<)<<-? *['"]?([A-Za-z_]\w*)['"]?(.*)\n((?:.*\n)*?)[ \t]*\2[ \t]*$""",
    re.MULTILINE,
)
_SHELLS = ("bash", "sh", "zsh")
# Every branch is taken, and a loop's body once.
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")
_DEEPEST_SCRIPT = 4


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
        elif token.lastgroup == "array":
            words.append(token[0])
        elif token.lastgroup == "word" and not is_redirected:
            words.append(token[0].replace("\\\n", " "))
        if token.lastgroup != "space":
            is_redirected = token.lastgroup == "redirection"
    yield words, ""


def _without_text(document: re.Match[str]) -> str:
    """A here-document is no command, but `read` keeps its text in a variable."""
    command, _, rest, text = document.groups()
    if command.split()[:1] != ["read"]:
        return command + rest
    text = re.sub(r"""["']""", "", text)
    return f'{command.split()[-1]}="{text}"'


@dataclass
class _Shell:
    folder: Path
    variables: dict[str, str]
    exported: set[str]
    # How many scripts deep it is.
    depth: int = 0

    def run(self, line: str) -> Iterator[ShellCommand]:
        shells = [self]
        for quoted, end in _split(_HERE_DOCUMENT.sub(_without_text, line)):
            if array := _ARRAY.fullmatch(quoted[-1] if quoted else ""):
                shells[-1]._set_array(*array.groups())
            else:
                yield from shells[-1]._run(shells[-1]._all_expanded(quoted))
            if end == "(":
                shells.append(shells[-1]._child())
            elif end == ")" and len(shells) > 1:
                shells.pop()

    def _child(self) -> _Shell:
        return replace(self, variables=dict(self.variables), exported=set(self.exported))

    def _set_array(self, name: str, is_appended: str, text: str) -> None:
        items = self._all_expanded([word for words, _ in _split(text) for word in words])
        before = self.variables.get(name, "") if is_appended else ""
        self.variables[name] = f"{before} {shlex.join(items)}".strip()

    def _all_expanded(self, words: Sequence[str]) -> list[str]:
        return [part for word in words for part in self._expanded(word)]

    def _expanded(self, word: str) -> list[str]:
        """What needs more than a known variable or a default is left as it is written."""
        if (array := _WHOLE_ARRAY.fullmatch(word)) and array[1] in self.variables:
            return shlex.split(self.variables[array[1]])
        if "$(" in word or "`" in word:
            return [word]
        if "'" in word:
            return shlex.split(word)
        if ASSIGNMENT.match(word) or '"' in word:
            return list(map(self._filled, shlex.split(word)))
        try:
            return shlex.split(self._filled(word))
        except ValueError:  # A quote in a variable's value is an ordinary character.
            return self._filled(word).split()

    def _filled(self, text: str) -> str:
        known = {name: value for name, value in self.variables.items() if "$(" not in value}
        text = _WITH_DEFAULT.sub(lambda match: known.get(match[1]) or match[2], text)
        return Template(text).safe_substitute(known)

    def _run(self, words: list[str]) -> Iterator[ShellCommand]:
        words = list(dropwhile(_KEYWORDS.__contains__, words))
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
        elif (script := self._script_in(words)) and self.depth < _DEEPEST_SCRIPT:
            inner = self if program in ("source", ".") else self._child()
            given = assignments(words)
            inner.variables |= given
            inner.exported |= given.keys()
            inner.depth += 1
            yield from inner.run(read_edited(script))
            inner.depth -= 1
        else:
            inherited = {k: v for k, v in self.variables.items() if k in self.exported}
            yield ShellCommand(tuple(words), self.folder, inherited)

    def _script_in(self, words: Sequence[str]) -> Path | None:
        """Find the shell script that a command such as `bash train.sh` runs."""
        program, *rest = [word for word in words if not ASSIGNMENT.match(word)]
        is_shell = Path(program).name in (*_SHELLS, "source", "sbatch", "")
        names = [word for word in rest if word[:1] != "-"][:1] if is_shell else [program]
        places = (self._place(n) for n in names if n.endswith((".sh", ".slurm", ".sbatch")))
        return next(filter(os.path.isfile, places), None)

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
