"""Run envsmith as a user does."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "envsmith/output.schema.json").read_text())
_SCHEMAS = Registry().with_resource("urn:envsmith", Resource.from_contents(SCHEMA))
COMMAND = [sys.executable, "-m", "envsmith"]
# For environments that get built. The tests' torch releases have no build for a Python after 3.12.
PYTHON = "{}.{}".format(*sys.version_info) if sys.version_info < (3, 13) else "3.11"


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    def checked(self, arguments):
        """Every JSON result of every test must fit the shipped schema, which must know its keys."""
        words = list(map(str, arguments))
        name = "-".join(words[:2]) if words[:1] == ["matrix"] else next(iter(words), "")
        if "--json" in words and name in SCHEMA["$defs"] and self.stdout:
            schema = {"$ref": f"urn:envsmith#/$defs/{name}", "unevaluatedProperties": False}
            Draft202012Validator(schema, registry=_SCHEMAS).validate(self.json)
        return self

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
    def errors(self):
        return [finding for finding in self.json["findings"] if finding["severity"] == "error"]

    @property
    def verdicts(self):
        return {extension["file"]: extension["verdict"] for extension in self.json["extensions"]}

    @property
    def checks(self):
        return {check["name"]: check for check in self.json["checks"]}

    def ok(self):
        assert self.status == 0, self.stdout + self.stderr
        return self


def envsmith(*arguments, env=None, stdin="", cwd=None, seconds=1800):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        input=stdin,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    return Result(done.returncode, done.stdout, done.stderr).checked(arguments)


def in_process(*arguments):
    """The same with --json, less the cost of starting Python."""
    from envsmith.cli.main import invoke

    words = [*map(str, arguments), "--"]
    words.insert(words.index("--"), "--json")
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        status = invoke(words[:-1])
    return Result(status, stdout.getvalue(), stderr.getvalue()).checked(words)


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def unavailable(reason):
    """Skip, unless this run is meant to have everything."""
    import pytest

    if os.environ.get("ENVSMITH_TEST_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
