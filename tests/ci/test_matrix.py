"""The CI matrix, with a real engine, registry, Slurm and Apptainer, and a stand-in probe."""

import json
import os
import secrets
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from envsmith.smoke import launch
from envsmith.smoke.backends.slurm import resources
from tests.support import probe
from tests.support.commands import PYTHON, in_process, program, wait_until
from tests.support.services import private_registry
from tests.support.wheels import make_wheel


@pytest.fixture(autouse=True)
def _stand_ins(index, monkeypatch):
    monkeypatch.setattr(launch, "probe_arguments", probe.arguments)
    for name in ("broken", "stuck"):
        make_wheel(index.folder, name, "1.0")


def plan(text, *flags):
    Path("envsmith-matrix.yaml").write_text(text)
    return in_process("matrix", "plan", *flags)


def test_a_plan_drops_the_impossible_and_merges_the_equal(no_engine):
    text = """
        gpus: [a100, a30, a10g, b200]
        cuda: [11.7, 11.8]
        runners: {a30: [gpu, ampere]}
        exclude: [{gpu: b200, cuda: 11.7}]
    """
    result = plan(text, "--github-output", "out").ok()
    [cell] = result.json["include"]
    assert cell["gpus"] == ["A100", "A30", "A10G"]
    assert cell["tags"] == ["default-a100-cu117", "default-a30-cu117", "default-a10g-cu117"]
    assert [(s["arch"], s["runner"]) for s in cell["smokes"]] == [
        ("sm_80", ["gpu", "ampere"]),
        ("sm_86", ["self-hosted", "a10g"]),
    ]
    [dropped] = result.json["dropped"]
    assert (dropped["name"], dropped["cause"]) == ("default-b200-cu118", "gpu-arch-unsupported")
    assert "sm_100" in dropped["reason"]
    outputs = dict(line.split("=", 1) for line in Path("out").read_text().splitlines())
    assert (json.loads(outputs["matrix"]), outputs["count"]) == ({"include": [cell]}, "1")
    assert plan(text).ok().json["include"] == [cell]


def test_a_cell_that_cannot_be_locked_now_is_no_impossible_one(index, no_engine):
    index.faults["broken"] = [401] * 99
    result = plan("gpu: a100\nstacks: [plain, {name: more, with: [broken]}]")
    assert result.status == 3
    assert [cell["name"] for cell in result.json["include"]] == ["plain-a100"]
    assert [cell["name"] for cell in result.json["failed"]] == ["more-a100"]
    assert [cell["status"] for cell in in_process("matrix", "report").json["cells"]] == [
        "failed"
    ] * 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cuda: 12.4", "`gpus` is missing"),
        ("gpus: [a1000000]", "line 1: 'a1000000' does not name a GPU"),
        ("gpus: a100\nstack: x", "`stack` is not a known key"),
        ("gpus: a100\nstacks: {'$(x)': {}}", "is not a name"),
        ("gpus: a100\ntag: '{who}'", "is not a tag"),
        ("gpus: a100\nrepository: host.test/a:b", "names a tag"),
        ("gpus: a100\ncuda: [11.7, 12.4]\ntag: latest", "would both be tagged latest"),
    ],
)
def test_a_bad_matrix_file(text, words, no_engine):
    result = plan(text)
    assert result.status == 2
    assert words in result.first["message"]


@pytest.fixture
def with_engine(engine, base, knows_base):
    knows_base()
    before = {container["Id"] for container in engine.api.containers(all=True)}
    return lambda image: [
        c
        for c in engine.api.containers(all=True, filters={"ancestor": image})
        if c["Id"] not in before
    ]


def test_the_good_cells_are_published_and_a_second_run_uploads_nothing(
    with_engine, engine, base, log_in, tmp_path
):
    with private_registry(tmp_path) as (address, login):
        log_in(login)
        # Not the torch of test_build_image.py, which counts the layers that the engine lacks.
        Path("envsmith-matrix.yaml").write_text(f"""
            repository: {address}/train
            base: {base}
            bytecode: false
            gpus: [a100]
            cuda: 12.6
            stacks:
              bad: {{with: [broken]}}
              full:
              lean: {{without: [deepspeed]}}
              never: {{with: [torch==2.16.0]}}
        """)

        def run():
            result = in_process(
                "matrix", "run", "--allow-cpu", "--junit", "junit.xml", "--markdown", "summary.md"
            )
            assert result.status == 1
            return {cell["name"].partition("-")[0]: cell["status"] for cell in result.json["cells"]}

        assert run() == {
            "bad": "failed",
            "full": "published",
            "lean": "published",
            "never": "impossible",
        }
        tags = [
            path.name
            for path in tmp_path.glob("data/**/_manifests/tags/*")
            if "sha256" not in path.name
        ]
        assert sorted(tags) == ["full-a100-cu126-cpu", "lean-a100-cu126-cpu"]
        assert in_process("verify", f"{address}/train:{tags[0]}").ok().json["level"] == "cpu"
        assert not engine.api.images(f"{address}/train")
        suite = ElementTree.parse("junit.xml").find("testsuite")
        assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "1", "1"]
        assert "broken | <b>" in suite.find("testcase/failure").get("message")
        rows = Path("summary.md").read_text().splitlines()
        assert [row.count("|") for row in rows] == [5] * 6
        assert "<b>" not in rows[2]

        written = {path for path in (tmp_path / "data").rglob("*") if "_uploads" not in path.parts}
        assert run() == {
            "bad": "failed",
            "full": "verified",
            "lean": "verified",
            "never": "impossible",
        }
        assert {
            path for path in (tmp_path / "data").rglob("*") if "_uploads" not in path.parts
        } == written

        # The stages one by one, as CI calls them. A CPU is not enough by default.
        cell = "lean-a100-cu126"
        assert cell in [cell["name"] for cell in in_process("matrix", "plan").ok().json["include"]]
        assert in_process("matrix", "smoke", cell).causes == ["cell-unfinished"]
        assert in_process("matrix", "build", cell).ok().json["layers_sent"] == 0
        assert in_process("matrix", "smoke", cell, "--arch", "sm_80").causes == ["gpu-not-visible"]
        assert in_process("matrix", "publish", cell).causes == ["cell-unfinished"]


def stuck_smoke(*flags):
    """A smoke that has begun its first check, which will not end."""
    root = Path(probe.__file__).parents[2]
    command = ["env", f"PYTHONPATH={root}", sys.executable, "-m", probe.__name__, "smoke", *flags]
    # A shell starts background jobs, as these tests may be, with Ctrl-C ignored.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heeding)
    assert any("Checking" in line for line in process.stderr)
    return process


def test_an_engine_behind_ssh(engine, base, tmp_path, monkeypatch):
    """This ssh runs the command that it is given here."""
    ssh = tmp_path / "ssh"
    own = f"DOCKER_HOST={os.environ.get('DOCKER_HOST', '')}"
    ssh.write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/asked\nshift 9\nexec env {own} "$@"\n')
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@gpu-1.invalid:2222")
    assert in_process("smoke", "--image", base).ok().checks["finetune"]["status"] == "passed"
    assert "-l me -p 2222 -- gpu-1.invalid docker" in (tmp_path / "asked").read_text()


def test_ctrl_c_removes_the_container(with_engine, engine, base):
    tag = f"envsmith-test:{secrets.token_hex(4)}"
    in_process("lock", "--gpu", "a100", "--base", base, "--with", "stuck").ok()
    in_process("build", "--no-bytecode", "--tag", tag).ok()
    try:
        with stuck_smoke() as process:
            assert with_engine(tag)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 3
        wait_until(lambda: not with_engine(tag), 20)
    finally:
        engine.api.remove_image(tag, force=True)


@pytest.mark.long
@pytest.mark.parametrize("destination", ["--tag", "--oci", "--push"])
def test_an_image_is_smoked_under_apptainer(
    with_engine, engine, base, slurm, registry, destination, monkeypatch
):
    program("apptainer")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    name = {"--tag": "envsmith-test:sif", "--oci": "layout", "--push": f"{registry}/sif"}[
        destination
    ]
    in_process("lock", "--gpu", "a100", "--base", base).ok()
    image = in_process("build", "--no-bytecode", destination, name).ok().json
    for place in ("apptainer", "slurm"):
        result = in_process("smoke", "--on", place).ok()
        assert result.checks["finetune"]["reason"].endswith(".sif 3")
        assert result.json["image_id"] == image["image_id"]
    engine.discard(name)


def jobs():
    return subprocess.check_output(["squeue", "--noheader", "--format=%j"], text=True).split()


def test_a_venv_is_smoked_as_a_slurm_job_that_is_never_left_behind(slurm, no_engine):
    in_process("lock", "--gpu", "a100", "--python", PYTHON).ok()
    in_process("build").ok()
    result = in_process("smoke", "--on", "slurm").ok()
    assert result.checks["finetune"]["reason"].startswith("envsmith-")

    result = in_process("smoke", "--on", "slurm", "--slurm-option=--partition=absent")
    assert (result.status, result.causes) == (3, ["tool-failed"])
    result = in_process(
        "smoke", "--on", "slurm", "--slurm-option=--partition=closed", "--queue-limit", "1"
    )
    assert (result.status, result.causes) == (3, ["check-timed-out"])
    wait_until(lambda: not jobs(), 20)

    next(Path(".envsmith/venv").glob("lib/*/site-packages")).joinpath("stuck.py").touch()
    for number in (signal.SIGINT, signal.SIGKILL):
        with stuck_smoke("--on", "slurm") as process:
            assert len(jobs()) == 1
            process.send_signal(number)
        wait_until(lambda: not jobs(), 30)


@pytest.mark.parametrize(
    ("nodes", "given", "options"),
    [
        ("cpu* 1 (null)", [], []),
        (
            "cpu* 64000 (null)\nbig 512000 gpu:4(S:0-1)",
            [],
            ["--gres=gpu:1", "--partition=big", "--mem=16000M"],
        ),
        (
            "a* 1 gpu:v100:4\nb 1 gpu:t4:1,gpu:nvidia_a100_80gb_pcie:2",
            [],
            ["--gres=gpu:nvidia_a100_80gb_pcie:1", "--partition=b"],
        ),
        ("a* 64000 gpu:a100:4", ["--partition=a", "--mem=1G"], ["--gres=gpu:a100:1"]),
        ("a* 1 gpu:a100:4\nb 1 gpu:4", ["--partition=b"], ["--gres=gpu:1"]),
        ("a* 1 gpu:t4:4\nb 64000 gpu:4", [], ["--gres=gpu:1", "--partition=b", "--mem=16000M"]),
        ("a* 1 gpu:a100:4", ["--gpus=2"], []),
    ],
)
def test_what_a_cluster_is_asked_for(nodes, given, options):
    assert resources(nodes, ["sm_80"], given) == options
