"""A command's result: text as it goes, or one JSON object at the end."""

from __future__ import annotations

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import click

from envsmith.errors import BrokenError, EnvsmithError
from envsmith.findings import Finding, by_importance, json_document

_COLOURS = {
    "error": "red",
    "warning": "yellow",
    "note": "cyan",
    "failed": "red",
    "skipped": "yellow",
    "passed": "green",
}
_EVIDENCE_LINES = 8


@dataclass
class Output:
    """Prints a command's text, or collects its JSON if --json is given."""

    as_json: bool
    findings: list[Finding] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)

    def say(self, text: str = "", *, err: bool = False) -> None:
        self.verbatim("\n".join(map(printable, text.split("\n"))), err=err)

    def verbatim(self, text: str, *, err: bool = False) -> None:
        """For a document, or a line whose parts are printable already."""
        if not self.as_json:
            echo(text, err=err)

    def unchecked(self, reasons: Iterable[str]) -> None:
        for reason in reasons:
            self.say(f"not checked: {printable(reason)}")

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        """Aligned columns. On a terminal the last one wraps; in a pipe a row stays one line."""
        widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
        indent = 2 + sum(width + 2 for width in widths)
        for *cells, last in rows:
            padded = [
                click.style(cell, fg=_COLOURS[cell]) + " " * (width - len(cell))
                if cell in _COLOURS
                else printable(cell).ljust(width)
                for cell, width in zip(cells, widths, strict=True)
            ]
            self.verbatim(f"  {'  '.join(padded)}  {_wrapped(last, indent)}".rstrip())

    def record(self, findings: Iterable[Finding], keys: Mapping[str, Any]) -> None:
        self.findings += findings
        self.keys.update(keys)

    def show(self, findings: Iterable[Finding], *, err: bool = False) -> None:
        if self.as_json:
            return
        # Libraries that load the same broken one have the same thing to say.
        shown = list({found.message: found for found in by_importance(findings)}.values())
        for found, following in zip_longest(shown, shown[1:]):
            label = click.style(found.severity, fg=_COLOURS[found.severity], bold=True)
            echo(f"{label} [{found.cause}]: {printable(found.message)}", err=err)
            if found.severity == "error":
                news = [line for line in found.evidence if line not in found.message]
                for line in news[-_EVIDENCE_LINES:]:
                    echo(f"  | {printable(line)}", err=err)
            if following is None or following.fix != found.fix:
                echo(f"  fix: {printable(found.fix)}", err=err)

    def finish(self) -> int:
        if self.as_json:
            echo(json.dumps(json_document(self.findings, self.keys), indent=2))
        is_broken = any(found.severity == "error" for found in self.findings)
        return BrokenError.exit_status if is_broken else 0

    def fail(self, error: EnvsmithError) -> int:
        self.show(error.findings, err=True)
        self.findings[:0] = error.findings
        self.finish()
        return error.exit_status


def failure_line(findings: Iterable[Finding]) -> str | None:
    causes = dict.fromkeys(found.cause for found in findings if found.severity == "error")
    return f"FAILED ({', '.join(causes)})." if causes else None


def echo(text: str, *, err: bool = False) -> None:
    """Colours go only to a terminal, and not even there with NO_COLOR."""
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def printable(text: str) -> str:
    """Text from logs and packages must not be able to drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _wrapped(text: str, indent: int) -> str:
    text = printable(text)
    room = shutil.get_terminal_size().columns - indent
    if not sys.stdout.isatty() or room < 30:
        return text
    return f"\n{' ' * indent}".join(
        textwrap.wrap(text, room, break_on_hyphens=False, break_long_words=False)
    )
