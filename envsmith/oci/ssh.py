"""Reach Docker on another machine over ssh, as the docker command does.

The SDK's own ssh transport buffers what a container prints, and then waits for ever for the rest.
"""

from __future__ import annotations

import atexit
import shutil
import socket
import subprocess
import tempfile
import threading
from functools import cache
from urllib.parse import unquote, urlsplit

from envsmith.errors import UsageError
from envsmith.util.programs import require_program


@cache
def local_address(host: str) -> str:
    """Open a local socket that runs ssh to ssh://[USER@]HOST[:PORT] for each connection."""
    command = [require_program("ssh", purpose="an engine at ssh://"), *_arguments(host)]
    folder = tempfile.mkdtemp(prefix="envsmith-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{folder}/engine")
    listener.listen()

    def serve() -> None:
        while True:
            with listener.accept()[0] as connection:
                # In a group of its own, so that Ctrl-C leaves it to remove the container.
                end = connection.fileno()
                subprocess.Popen(command, stdin=end, stdout=end, process_group=0)

    threading.Thread(target=serve, daemon=True).start()
    return f"unix://{folder}/engine"


def _arguments(host: str) -> list[str]:
    parts = urlsplit(host)
    try:
        port = ["-p", str(parts.port)] if parts.port else []
    except ValueError as error:
        raise UsageError.because("bad-input", f"{host} has no valid port", "Correct it.") from error
    user = ["-l", unquote(parts.username)] if parts.username else []
    remote = ["docker", "system", "dial-stdio"]
    return ["-T", "-o", "BatchMode=yes", *user, *port, "--", str(parts.hostname), *remote]
