"""Run envsmith as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "envsmith"]


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def causes(self):
        return [finding["cause"] for finding in self.json["findings"]]

    @property
    def first(self):
        return self.json["findings"][0]

    @property
    def checks(self):
        return {check["name"]: check for check in self.json["checks"]}

    def ok(self):
        assert self.status == 0, self.stdout + self.stderr
        return self


def envsmith(*arguments, env=None, stdin="", cwd=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        input=stdin,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def unavailable(reason):
    """Skip, unless this run is meant to have everything."""
    import pytest

    if os.environ.get("ENVSMITH_TEST_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)
