"""Connect this process's streams, terminal and signals to a container."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator

from envsmith.cli.relay import write_all
from envsmith.oci.containers import Container


def attach(container: Container, watch: Callable[[bytes], None] | None = None) -> int:
    """Relay until the command ends, and return its exit status."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: container.signal(received))
    threading.Thread(target=_relay_stdin, args=(container,), daemon=True).start()
    with _raw_terminal(container) if container.tty else contextlib.nullcontext():
        for is_stderr, data in container.output():
            try:
                write_all(2 if is_stderr else 1, data)
            except BrokenPipeError:  # Outside a container, this would end the command.
                return 128 + signal.SIGPIPE
            if watch:
                watch(data)
    return container.wait()


def _relay_stdin(container: Container) -> None:
    with contextlib.suppress(OSError):  # The command may end before its input does.
        while data := os.read(0, 65536):
            container.send(data)
        container.send(b"")


@contextlib.contextmanager
def _raw_terminal(container: Container) -> Iterator[None]:
    def resize(*_: object) -> None:
        container.resize(*shutil.get_terminal_size())

    resize()
    signal.signal(signal.SIGWINCH, resize)
    saved = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
