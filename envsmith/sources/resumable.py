"""One download, which goes on from wherever an earlier one stopped."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import requests

from envsmith.errors import UnfinishedError
from envsmith.util.files import CHUNK_SIZE, read_chunks

# What was read of a piece is lost when its connection breaks.
_PIECE = CHUNK_SIZE // 4
_RANGE_NOT_SATISFIABLE = 416
Getter = Callable[[Mapping[str, str]], requests.Response]


@dataclass(frozen=True)
class Download:
    """The caller holds the cache's lock on `path`."""

    name: str
    path: Path
    sha256: str
    size: int | None
    advance: Callable[[int], None]

    @property
    def _part(self) -> Path:
        return self.path.with_name(f"{self.path.name}.part")

    def from_server(self, get: Getter) -> None:
        """A connection that breaks after it brought something new is simply opened again."""
        self.path.parent.mkdir(exist_ok=True)
        self._part.touch()
        while True:
            held = self._part.stat().st_size
            try:
                received = self._continue(get, held)
            except requests.RequestException as error:
                if held and getattr(error.response, "status_code", 0) == _RANGE_NOT_SATISFIABLE:
                    self._part.write_bytes(b"")
                elif self._part.stat().st_size <= held:
                    raise
                continue
            if received == self.sha256 or not held:
                return self._finish(received)
            self._part.write_bytes(b"")  # The fault may lie in the part that was kept.

    def from_file(self, source: Path) -> None:
        self.path.parent.mkdir(exist_ok=True)
        digest = hashlib.sha256()
        with source.open("rb") as stream, self._part.open("wb") as file:
            for chunk in read_chunks(stream):
                digest.update(chunk)
                self.advance(file.write(chunk))
        self._finish(digest.hexdigest())

    def _continue(self, get: Getter, held: int) -> str:
        with (
            get({"Range": f"bytes={held}-"} if held else {}) as response,
            self._part.open("r+b") as file,
        ):
            if response.status_code != requests.codes.partial_content:
                file.truncate(0)
            digest, counted = hashlib.sha256(), 0
            try:
                for chunk in read_chunks(file):
                    digest.update(chunk)
                    counted += len(chunk)
                    self.advance(len(chunk))
                for chunk in response.iter_content(_PIECE):
                    digest.update(chunk)
                    counted += file.write(chunk)
                    self.advance(len(chunk))
                    if self.size is not None and counted > self.size:
                        break
            except requests.RequestException:
                self.advance(-counted)
                raise
            return digest.hexdigest()

    def _finish(self, received: str) -> None:
        if received != self.sha256:
            self._part.unlink()
            raise UnfinishedError.because(
                "hash-mismatch",
                f"{self.name} is not the file that was locked",
                evidence=[f"locked {self.sha256}", f"received {received}"],
            )
        # No fsync: whoever uses the file hashes it first, and fetches it again if it is damaged.
        self._part.replace(self.path)
