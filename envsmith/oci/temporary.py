"""Containers that do not outlast their use, however envsmith ends."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import requests
from docker.errors import APIError, DockerException

from envsmith.oci.engine import TEMPORARY_LABELS, Engine, engine_errors

_SECONDS_TO_GO = 30
_PLACE_LABEL, _PROCESS_LABEL = "envsmith.place", "envsmith.process"


@contextmanager
def temporary_container(engine: Engine, image: str, **options: Any) -> Iterator[str]:
    """The id of one that has been created, and not started."""
    _sweep(engine)
    labels = {**TEMPORARY_LABELS, _PLACE_LABEL: _place(), _PROCESS_LABEL: str(os.getpid())}
    # Ctrl-C does not stop the engine from creating it, so a thread stays to hear its id.
    with ThreadPoolExecutor(1) as pool:
        # Docker's proxy settings would otherwise reach a container that is meant to be offline.
        creating = pool.submit(
            engine.api.create_container, image, labels=labels, use_config_proxy=False, **options
        )
        try:
            with engine_errors("create a container"):
                id_ = creating.result()["Id"]
            yield id_
        finally:
            if creating.exception() is None:
                _remove(engine, creating.result()["Id"])


def _remove(engine: Engine, id_: str) -> None:
    with suppress(DockerException, requests.RequestException):
        try:
            engine.api.remove_container(id_, force=True, v=True)
        except APIError as error:
            # It is removing itself, and holds on to its image until it has gone.
            if error.status_code == requests.codes.conflict:
                engine.api.wait(id_, _SECONDS_TO_GO, condition="removed")


def _sweep(engine: Engine) -> None:
    """Remove what a killed envsmith left. A job that is still running is its user's to stop."""
    filters = {"label": [f"{_PLACE_LABEL}={_place()}"], "status": ["created", "exited"]}
    with suppress(DockerException, requests.RequestException):
        for container in engine.api.containers(all=True, filters=filters):
            if not _is_alive(int(container["Labels"][_PROCESS_LABEL])):
                _remove(engine, container["Id"])


@cache
def _place() -> str:
    """Where a process id means the same process. Several machines may share an engine."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
