"""Ctrl-C, SIGKILL and a full disk at every stage. The next run must then simply work."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from envsmith.model.lockfile import read_lock
from tests.support.commands import PYTHON, ROOT, Result, unavailable, wait_until

pytestmark = pytest.mark.long
TARGET = ("--gpu", "h100", "--cuda", "12.8")
TAG = "envsmith-test:interrupted"


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.support.probe", *arguments, "--json"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell leaves this ignored in what it runs in the background.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    stdout, stderr = process.communicate(timeout=300)
    assert "Traceback" not in stderr, stderr
    return Result(process.returncode, stdout, stderr)


def has_ended(process):
    return subprocess.run(["pgrep", "-s", str(process.pid)], capture_output=True).returncode


@pytest.fixture
def afresh(index, tmp_path):
    def clear(*kept):
        for path in (*Path().iterdir(), *Path(os.environ["ENVSMITH_CACHE"]).glob("*")):
            if path.name not in ("bases", "layers", *kept):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    return clear


@pytest.fixture(params=["venv", "image", "matrix"])
def work(request, index):
    """The arguments of a whole job, and the engine that it uses."""
    if request.param == "venv":
        request.getfixturevalue("no_engine")
        yield ("up", *TARGET, "--python", PYTHON), None
        return
    engine, base = map(request.getfixturevalue, ("engine", "base"))
    request.getfixturevalue("knows_base")()
    if request.param == "image":
        yield ("up", *TARGET, "--base", base, "--tag", TAG), engine
        engine.discard(TAG)
        return
    matrix = request.getfixturevalue("tmp_path") / "matrix.yaml"
    repository = f"{request.getfixturevalue('registry')}/envsmith-test/interrupted"
    matrix.write_text(json.dumps({"gpus": ["h100"], "cuda": [12.8], "base": base}))
    yield ("matrix", "run", matrix, "--repository", repository, "--allow-cpu", "--all"), engine


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_signal_at_each_stage(work, afresh, number):
    arguments, engine = work
    steps = finish(start(*arguments)).ok().stderr.splitlines()
    lock = next(Path().rglob("pylock*.toml"))
    digest = read_lock(lock).digest
    # Each of the smoke's checks is a step, and they are all alike.
    stages = [n for n, step in enumerate(steps) if not step.partition("Checking ")[2].islower()]
    for stage in (*stages, stages[-1] + 1):
        afresh()
        process = start(*arguments)
        for _ in range(stage + 1):
            process.stderr.readline()
        time.sleep(0.03)
        # A terminal signals the whole group; the kernel kills one process.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        result = finish(process)
        # It may have had the time to finish.
        if number == signal.SIGINT and result.errors:
            assert (result.status, result.causes[0]) == (3, "interrupted"), steps[stage]
        wait_until(lambda process=process: has_ended(process))
        # What a killed envsmith had created and not yet started goes at the next run.
        wait_until(lambda: not (engine and engine.api.containers(all=number == signal.SIGINT)))
        assert not lock.exists() or read_lock(lock).digest == digest
        finish(start(*arguments)).ok()
        wait_until(lambda: not (engine and engine.api.containers(all=True)))
        assert read_lock(lock).digest == digest


@pytest.fixture
def resize(tmp_path, monkeypatch):
    """Puts the project, the cache and TMPDIR on a disk of their own, whose size it sets."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk]).returncode:
        unavailable("mounting a small disk needs root")
    for name in ("project", "cache", "tmp"):
        (disk / name).mkdir()
    monkeypatch.chdir(disk / "project")
    monkeypatch.setenv("ENVSMITH_CACHE", str(disk / "cache"))
    monkeypatch.setenv("TMPDIR", str(disk / "tmp"))

    def leave_free(size):
        option = f"remount,size={shutil.disk_usage(disk).used + size}"
        subprocess.run(["mount", "-o", option, disk], check=True)

    yield leave_free
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_fills_at_each_stage(resize, work, afresh):
    arguments, _ = work
    for step in itertools.count():
        afresh()
        resize(int(4096 * 1.4**step))
        result = finish(start(*arguments))
        if result.status == 0:
            break
        assert (result.status, result.first["cause"]) == (3, "disk-error"), result.stdout
        resize(1 << 30)
        finish(start(*arguments)).ok()
    assert step > 1
