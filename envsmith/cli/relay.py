"""Run a command, here or in a container, as if it were this process, but see what it prints."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import select
import shutil
import signal
import subprocess
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

from envsmith.util.programs import ending_with_parent

if TYPE_CHECKING:
    from envsmith.oci.containers import Container

_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGINT", "SIGQUIT")
_POLL_SECONDS = 0.1
_PIECE = 1 << 16
# More than a pipe or a terminal holds.
_PIECES_AFTER_EXIT = 64


class NotStartedError(OSError):
    """The user's command could not be started."""


def become(arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    try:
        os.execvpe(arguments[0], list(arguments), environment)
    except OSError as error:
        raise NotStartedError(*error.args) from error


def run(
    arguments: Sequence[str], environment: Mapping[str, str], watch: Callable[[bytes], None]
) -> int:
    """Return the command's exit status, which is negative if a signal ended it."""
    # One channel keeps the order of the two streams, where they end in the same place.
    targets = [1] if os.path.sameopenfile(1, 2) else [1, 2]
    channels = {target: _channel_like(target) for target in targets}
    try:
        child = subprocess.Popen(
            arguments,
            env=environment,
            stdout=channels[1][1],
            stderr=channels[targets[-1]][1],
            close_fds=False,
            preexec_fn=ending_with_parent(signal.SIGKILL),
        )
    except OSError as error:
        raise NotStartedError(*error.args) from error
    finally:
        for _, theirs in channels.values():
            os.close(theirs)
    sources = {ours: target for target, (ours, _) in channels.items()}
    _pass_signals_on(child, sources)
    while sources and child.poll() is None:
        _copy(sources, watch, _POLL_SECONDS)
    for _ in range(_PIECES_AFTER_EXIT):
        _copy(sources, watch, 0)
    for source, target in sources.items():
        # Something that it started in the background still writes here.
        subprocess.Popen(["cat"], stdin=source, stdout=target, stderr=subprocess.DEVNULL)
    return child.wait()


def die_of(number: int) -> int:
    """End as the command did, so that a shell or a scheduler sees the same."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the command's.
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number


def _channel_like(target: int) -> tuple[int, int]:
    """Return our end and the command's, which is a terminal if ours is, so that colours stay."""
    if not os.isatty(target):
        return os.pipe()
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    termios.tcsetwinsize(ours, termios.tcgetwinsize(target))
    return ours, theirs


def _pass_signals_on(child: subprocess.Popen[bytes], sources: Mapping[int, int]) -> None:
    witnesses = [_witness()]

    def pass_on(number: int, _: object) -> None:
        try:
            witnesses[-1].wait(_POLL_SECONDS)
            witnesses.append(_witness())
        except subprocess.TimeoutExpired:
            child.send_signal(number)

    def resize(*_: object) -> None:
        for source, target in list(sources.items()):
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(source, termios.tcgetwinsize(target))
        child.send_signal(signal.SIGWINCH)

    for number in (signal.Signals[name] for name in _PASSED_ON):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, pass_on)
    signal.signal(signal.SIGWINCH, resize)


def _witness() -> subprocess.Popen[bytes]:
    """A terminal or a scheduler signals every process, and the command must not be told twice.

    This one dies of such a signal, and so shows that it was not sent to envsmith alone.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _copy(sources: dict[int, int], watch: Callable[[bytes], None], seconds: float) -> None:
    for source in select.select(list(sources), [], [], seconds)[0] if sources else ():
        try:
            data = os.read(source, _PIECE)
            _write_all(sources[source], data)
        except OSError as error:  # The command then learns that its output goes nowhere.
            if error.errno not in (errno.EIO, errno.EPIPE):  # As a terminal and a pipe end.
                with contextlib.suppress(OSError):
                    os.write(2, f"envsmith: cannot write the output: {error.strerror}\n".encode())
            data = b""
        if data:
            watch(data)
        else:
            del sources[source]
            os.close(source)


def _write_all(target: int, data: bytes) -> None:
    while data:
        select.select([], [target], [])
        data = data[os.write(target, data) :]


def attach(container: Container, watch: Callable[[bytes], None] | None = None) -> int:
    """Connect our streams, terminal and signals to a container, and return its exit status."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: container.signal(received))
    threading.Thread(target=_relay_stdin, args=(container,), daemon=True).start()
    with _raw_terminal(container) if container.tty else contextlib.nullcontext():
        for is_stderr, data in container.output():
            try:
                _write_all(2 if is_stderr else 1, data)
            except BrokenPipeError:  # Outside a container, this would end the command.
                return 128 + signal.SIGPIPE
            if watch:
                watch(data)
    return container.wait()


def _relay_stdin(container: Container) -> None:
    with contextlib.suppress(OSError):  # The command may end before its input does.
        while data := os.read(0, _PIECE):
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
