"""A back end is one new module and one row in the table. Nothing else knows of this trial one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, Result, in_process

# Like a cluster that pulls a pushed digest itself, it needs neither Docker nor a SIF file.
_MODULE = """
import json, os, sys
from contextlib import contextmanager

from envsmith.smoke.backends.interface import SmokeBackend
from envsmith.smoke.environment import SmokeEnvironment, image_identity
from envsmith.smoke.launch import PythonCommand, RunningProbe


class TrialBackend(SmokeBackend):
    def open_image(self, name):
        with open("opened", "a") as log:
            print(json.dumps([name, self.arch, self.options]), file=log)
        python = PythonCommand([sys.executable], os.environ)
        runner = Refusing() if "full" in self.options else python
        return SmokeEnvironment(runner, None, image_identity(name))


class Refusing:
    @contextmanager
    def start(self, plan):
        yield Refused([b"trial: no room"])


class Refused(RunningProbe):
    def fix_for_failed_start(self, line):
        return "Make room." if line.startswith("trial:") else None
"""
_ENVSMITH_WITH_THE_ROW = """
from envsmith.smoke import backends
backends.__path__.append("trial")
backends.BACKENDS.append(backends.BackendInfo(
    "trial", "TrialBackend", "in a test", "Tell it this.", "trial", is_cluster=True, concurrency=7
))

from envsmith.cli.main import main
from envsmith.smoke import launch
from tests.support import probe
launch.probe_arguments = probe.arguments
main()
"""
_IMAGE = f"registry.test/train@sha256:{'0' * 64}"


@pytest.fixture
def with_trial(no_engine):
    Path("trial").mkdir()
    Path("trial/trial.py").write_text(_MODULE)

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, "-c", _ENVSMITH_WITH_THE_ROW, *arguments],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        return Result(done.returncode, done.stdout, done.stderr).checked(arguments)

    return run


def opened():
    return sorted(map(json.loads, Path("opened").read_text().splitlines()))


def test_a_new_back_end_is_offered_and_runs_the_smoke_test(with_trial):
    usage = " ".join(with_trial("matrix", "run", "--help").ok().stdout.split())
    for words in ("trial: in a test", "Tell it this.", "7 with --on trial"):
        assert words in usage

    smoke = ("smoke", "--json", "--image", _IMAGE, "--on", "trial")
    assert with_trial(*smoke, "--trial-option=x").ok().checks["finetune"]["status"] == "passed"
    assert opened() == [[_IMAGE, None, ["x"]]]
    refused = with_trial(*smoke, "--trial-option=full")
    assert (refused.status, refused.first["fix"]) == (3, "Make room.")


def test_a_new_back_end_gets_its_options_from_the_ci_matrix(with_trial, index):
    text = "gpus: [a100, a10g]\ncuda: 11.7\ntrial: {a100: [big]}\ndocker-hosts: {a100: [one, two]}"
    Path("envsmith-matrix.yaml").write_text(text)
    [cell] = with_trial("matrix", "plan", "--json").ok().json["include"]
    assert [(job["docker_host"], job["slurm"], job["trial"]) for job in cell["smokes"]] == [
        ("one", [], ["big"]),
        (None, [], []),
    ]

    # In place of `matrix build`, which needs a registry.
    repository, digest = _IMAGE.split("@")
    folder = Path(".envsmith/matrix")
    plan = json.loads((folder / "plan.json").read_text())
    (folder / "plan.json").write_text(json.dumps(plan | {"repository": repository}))
    (folder / "results").mkdir()
    built = {"findings": [], "seconds": 0, "digest": digest}
    (folder / f"results/{cell['name']}.build.json").write_text(json.dumps(built))

    flags = ("--on", "trial", "--trial-option=x", "--allow-cpu", "--json")
    with_trial("matrix", "smoke", cell["name"], *flags).ok()
    assert opened() == [[_IMAGE, "sm_80", ["big", "x"]], [_IMAGE, "sm_86", ["x"]]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--slurm-option=-pgpu"], "--slurm-option needs --on slurm"),
        (["--on", "apptainer", "--env", "."], "runs only images"),
        (["--on", "slurm", "--from-log", "log"], "--from-log runs nothing"),
    ],
)
def test_flags_that_do_not_suit_the_back_end(flags, words):
    result = in_process("smoke", *flags)
    assert result.status == 2
    assert words in result.first["message"]
