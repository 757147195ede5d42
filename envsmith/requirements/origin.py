"""Where an entry was written, for the messages about it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from envsmith.errors import UsageError
from envsmith.requirements.lines import Unusable
from envsmith.secrets.redaction import redact, shown

# What `redact` cannot know for a secret: the password in a malformed URL, and a query's token.
_SECRETS = re.compile(r"(?<=://)[^\s/:]*:\S*@|(?<![^\s=])[^\s/:=]+:[^\s/]+@|(?<=\?)\S+")
_LONGEST_QUOTE = 100


@dataclass(frozen=True)
class Origin:
    """The file and the position of an entry, with its text."""

    path: Path
    # "line 3", or in TOML a key path such as project.dependencies[2].
    position: str
    # As written, so that a message never holds the value of a variable.
    text: str = ""

    @property
    def place(self) -> str:
        return f"{self.path}, {self.position}"

    @property
    def quoted(self) -> str:
        # Cut last: a URL that is cut before its @ no longer looks as if it held a password.
        text = _SECRETS.sub("", redact(self.text))
        return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")

    def error(self, message: str, fix: str = "Correct or remove that line.") -> UsageError:
        return UsageError.because("bad-input", f"{self.place}: {message}", fix)

    def unusable(self, name: str | None, reason: str, fix: str) -> Unusable:
        return Unusable(self.place, name, shown(reason), fix)

    def local(self, location: str) -> Path:
        """pip takes a path from the current folder; people mean it from the file's as often."""
        path = Path(location.replace("\\", "/")).expanduser()
        beside = self.path.parent / path
        prefers_beside = self.path.suffix in (".toml", ".yml", ".yaml") and beside.exists()
        return (path if path.exists() and not prefers_beside else beside).absolute()
