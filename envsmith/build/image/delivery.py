"""Hash an image's layers, and send each one that is missing as soon as it is ready."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Protocol

from envsmith.build.image.base import Base
from envsmith.build.image.wheel_layers import SplicedLayer
from envsmith.context import Context
from envsmith.oci.engine import Engine
from envsmith.oci.image import BaseImage, Image
from envsmith.oci.layers import DAMAGED_STREAM, Layer, LayerDigests, measure
from envsmith.oci.loading import Loader, Measured, load_base
from envsmith.oci.rootfs import damaged_base
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import cache_key
from envsmith.util.files import in_large_pieces
from envsmith.util.parallel import Jobs, PrioritySemaphore, once, usable_cores


class BlobStore(Protocol):
    """A registry or an OCI layout, which takes layers by their digests."""

    def has(self, digest: str, size: int) -> bool: ...

    def put(self, digest: str, size: int, chunks: Callable[[], Iterable[bytes]]) -> None: ...

    def finish(self, image: Image) -> None: ...


class Delivery(ExitStack):
    """Sends one image to its stores, and to Docker if `engine` is given."""

    def __init__(
        self, stores: Sequence[BlobStore], engine: Engine | None, context: Context
    ) -> None:
        super().__init__()
        self._stores, self.context, self.jobs = stores, context, Jobs()
        progress = context.progress
        self._cores = PrioritySemaphore(usable_cores())
        self._sent: set[str] = set()
        self._bar = once(lambda: self.enter_context(progress.transfer("Sending layers", None)))
        self._loader = engine and self.enter_context(Loader(engine, self._counted))

    def begin(
        self, base: BaseImage, ours: Sequence[SplicedLayer], last: Callable[[list[str]], Layer]
    ) -> list[Measured]:
        """Each layer has a thread, which mostly waits: for its wheels, a core, or a connection.

        The last is made from the diff ids of the others.
        """
        layers = [*_with_diff_ids(base), *((layer, None) for layer in ours)]
        self.context.progress.step(f"Assembling {len(layers) + 1} layers")
        # Docker takes layers only in order. Otherwise the largest go first, so as not to end last.
        by_weight = [*(0 for _ in base.layers), *(-layer.weight for layer in ours)]
        ranks = range(len(layers)) if self._loader else by_weight
        ready = [once(partial(self._store, *x, n)) for x, n in zip(layers, ranks, strict=True)]

        def store_last() -> Measured:
            diff_ids = [measured()[1].diff_id for measured in ready[:-1]]
            return self._store(last(diff_ids), None, len(layers))

        ready.append(once(store_last))
        work: list[Callable[[], object]] = [*ready]
        if self._loader:
            in_order = (measured() for measured in ready)
            work.append(partial(self._loader.preload, in_order, base.config["architecture"]))
        self.jobs.map(lambda job: job(), work)
        return [measured() for measured in ready]

    def finish(self, image: Image) -> str | None:
        """Return Docker's id for the image, if it was loaded there."""
        for store in self._stores:
            store.finish(image)
        return self._loader.load(image) if self._loader else None

    def layers_sent(self, image: Image) -> int:
        sent = self._sent | (self._loader.sent if self._loader else set())
        return sum(digests.diff_id in sent for _, digests in image.layers)

    def runnable(self, base: Base, engine: Engine) -> str:
        """Return Docker's id for the base, loading it if needed."""
        layers = ((layer, self._digests(layer, id_)) for layer, id_ in _with_diff_ids(base.image))
        return base.engine_id or load_base(engine, base.image, layers, self._counted)

    def _store(self, layer: Layer, expected: str | None, rank: int) -> Measured:
        digests = self._digests(layer, expected, rank)
        for store in self._stores:
            if not store.has(digests.digest, digests.gzip_size):
                layer.prepare()
                store.put(digests.digest, digests.gzip_size, lambda: self._counted(layer.gzip()))
                self._sent.add(digests.diff_id)
        return layer, digests

    def _digests(self, layer: Layer, expected: str | None, rank: int = 0) -> LayerDigests:
        def compute() -> tuple[str, int, str, int]:
            layer.prepare()
            with self._cores.take(rank):
                try:
                    diff_id, size = measure(self.jobs.watched(layer.tar()))
                except DAMAGED_STREAM as error:
                    raise damaged_base(str(error)) from error
                if expected not in (None, diff_id):
                    raise damaged_base("it does not match the base's configuration")
                return diff_id, size, *measure(self.jobs.watched(layer.gzip()))

        key = cache_key(layer.key, expected)
        return LayerDigests(*self.context.cache.remembered(Section.LAYERS, key, compute))

    def _counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        advance = self._bar()
        for chunk in self.jobs.watched(in_large_pieces(chunks)):
            advance(len(chunk))
            yield chunk


def _with_diff_ids(base: BaseImage) -> Iterator[tuple[Layer, str | None]]:
    return zip(base.layers, base.config["rootfs"]["diff_ids"], strict=True)
