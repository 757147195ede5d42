"""Image references, and where their registries are."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from envsmith.errors import UsageError
from envsmith.secrets.redaction import redact
from envsmith.sources.selection import Sources

HUB_API = "https://registry-1.docker.io"
_HUB_NAMES = ("docker.io", "index.docker.io")
_COMPONENT = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?P<name>(?:[A-Za-z0-9][\w.-]*(?::[0-9]+)?/)?{_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    """An image's name, as in registry/repository:tag@digest."""

    name: str
    tag: str
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Reference:
        match = _REFERENCE.fullmatch(text)
        if match is None:
            shown = re.sub(r"^.*@(?!sha256:)", "", redact(text))
            message = f"{shown!r} is not an image reference"
            raise UsageError.because("bad-input", message, "Write it as registry/name:tag.")
        return cls(match["name"], match["tag"] or "latest", match["digest"])

    @property
    def registry(self) -> str:
        return self._split()[0]

    @property
    def repository(self) -> str:
        return self._split()[1]

    @property
    def is_on_docker_hub(self) -> bool:
        return self.registry == _HUB_NAMES[0]

    @property
    def address(self) -> str:
        if self.is_on_docker_hub:
            return HUB_API
        plain = [name.strip() for name in os.environ.get("ENVSMITH_PLAIN_HTTP", "").split(",")]
        is_plain = is_loopback(self.registry) or self.registry in plain
        return f"{'http' if is_plain else 'https'}://{self.registry}"

    def is_allowed(self, sources: Sources) -> bool:
        return "dockerhub" in sources or not self.is_on_docker_hub

    def require_allowed(self, sources: Sources) -> None:
        if not self.is_allowed(sources):
            message = f"{self.name} is on Docker Hub, and dockerhub is not an allowed source"
            fix = "Begin the name with a registry's host, or allow dockerhub."
            raise UsageError.because("bad-input", message, fix)

    def _split(self) -> tuple[str, str]:
        first, _, rest = self.name.partition("/")
        if not rest or not (first == "localhost" or re.search("[.:]", first)):
            first, rest = _HUB_NAMES[0], self.name
        if first in _HUB_NAMES:
            return _HUB_NAMES[0], rest if "/" in rest else f"library/{rest}"
        return first, rest


def is_loopback(registry: str) -> bool:
    return bool(re.fullmatch(r"(localhost|127\.[0-9.]+)(:[0-9]+)?", registry))
