"""Jobs in threads, which all stop soon after one fails or the user interrupts."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, as_completed, wait
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

_SECONDS_TO_TIDY_UP = 3
_SECONDS_BETWEEN_CHECKS = 0.25
T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Jobs:
    """Threads that are cancelled together. A long job calls `check`, or reads through `watched`."""

    def __init__(self, cancelled: threading.Event | None = None) -> None:
        self._cancelled = cancelled or threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Give each item a daemon thread, so that one which is stuck cannot hold up the exit."""
        futures: list[Future[R]] = []
        try:
            for item in items:
                futures.append(Future())
                work = partial(_settle, futures[-1], partial(function, item))
                threading.Thread(target=work, daemon=True).start()
            for future in as_completed(futures):
                # A job that was only stopped must not hide the one that failed.
                if not isinstance(future.exception(), CancelledError):
                    future.result()
            return [future.result() for future in futures]
        except BaseException:
            self.cancel()
            wait(futures, _SECONDS_TO_TIDY_UP)
            raise

    def abandonable(self, work: Callable[[], R]) -> R:
        """Run work that cannot call `check`. If cancelled, it is left to end with the process."""
        future: Future[R] = Future()
        threading.Thread(target=partial(_settle, future, work), daemon=True).start()
        while not wait([future], _SECONDS_BETWEEN_CHECKS).done:
            self.check()
        self.check()
        return future.result()

    def check(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError

    def watched(self, stream: Iterable[T]) -> Iterator[T]:
        for piece in stream:
            self.check()
            yield piece


class PrioritySemaphore:
    """A semaphore that lets the lowest rank go first."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._waiting: list[int] = []
        self._changed = threading.Condition()

    @contextmanager
    def take(self, rank: int) -> Iterator[None]:
        with self._changed:
            self._waiting.append(rank)
            self._changed.wait_for(lambda: self._free and rank == min(self._waiting))
            self._waiting.remove(rank)
            self._free -= 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify_all()


def once(compute: Callable[[], R]) -> Callable[[], R]:
    """The first caller computes the value. Others wait, and then share it or its failure."""
    guard = threading.Lock()
    outcome: Future[R] = Future()

    def get() -> R:
        with guard:
            if not outcome.done():
                _settle(outcome, compute)
        return outcome.result()

    return get


def _settle(future: Future[R], compute: Callable[[], R]) -> None:
    try:
        future.set_result(compute())
    except BaseException as error:
        future.set_exception(error)
