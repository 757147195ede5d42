"""The shell of the workflows, run with stand-ins for the programs of a runner."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.commands import ROOT

CELL = yaml.safe_load((ROOT / ".github/workflows/images-cell.yml").read_text())


def logins(**variables):
    """Each `docker login` of the set-up, on a runner with no Python."""
    for name, script in {"uv": "", "docker": 'echo "${DOCKER_CONFIG:-own} $* $(cat)"'}.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    Path("python").symlink_to("/bin/false")
    usual = {
        "PATH": f"{Path.cwd()}:{os.defpath}",
        "RUNNER_TEMP": "temp",
        "GITHUB_PATH": "path",
        "GITHUB_ENV": "env",
        "ENVSMITH_REQUIREMENT": ".",
        "REPOSITORY": "registry.example/ml",
        "LOGIN": "me",
        "PASSWORD": "mine",
    }
    command = ["bash", "-euc", CELL["env"]["SET_UP"]]
    return subprocess.check_output(command, env=usual | variables, text=True).splitlines()


def test_a_hosted_runner_keeps_its_own_docker_hub_login():
    assert logins(RUNNER_ENVIRONMENT="github-hosted", HUB_TOKEN="") == [
        "own login --username me --password-stdin -- registry.example mine"
    ]


def test_a_runner_that_lasts_keeps_no_login_after_the_job():
    assert logins(RUNNER_ENVIRONMENT="self-hosted", HUB_USER="hub", HUB_TOKEN="token") == [
        "temp/docker login --username hub --password-stdin token",
        "temp/docker login --username me --password-stdin -- registry.example mine",
    ]
    assert Path("env").read_text() == "DOCKER_CONFIG=temp/docker\n"


@pytest.mark.parametrize("job", ["build", "smoke"])
def test_a_job_with_an_image_suits_any_linux_and_clears_only_a_hosted_runner(job):
    steps = CELL["jobs"][job]["steps"]
    assert not any("setup-python" in step.get("uses", "") for step in steps)
    [clearing] = [step for step in steps if "MAKE_ROOM" in step.get("run", "")]
    assert clearing["if"] == "${{ runner.environment == 'github-hosted' }}"
