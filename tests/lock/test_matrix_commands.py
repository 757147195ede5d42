"""`matrix show`, `matrix refresh`, a user's own matrix, and releases beyond it."""

import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from envsmith.compat.load import load_matrix
from envsmith.compat.rules import Stack
from envsmith.model.target import Release, Target
from envsmith.util.bundled import bundled
from tests.support.commands import envsmith, in_process
from tests.support.libraries import KEPT, NEW_STRING
from tests.support.sources import PyTorchIndex
from tests.support.wheels import make_sdist, make_wheel

EVERY_SOURCE = ("--source", "pypi,pytorch,github,astral")
OLD = ("--gpu", "a100", "--cuda", "11.7")


@pytest.fixture
def future(index, compiler):
    """A torch and a DeepSpeed that the matrix cannot know."""
    compiler.stock_torch(index.folder)
    files = compiler.torch_files([KEPT, NEW_STRING], "14.1", ("sm_80", "sm_130"))
    for python in ("cp311", "cp315"):
        tag = f"{python}-{python}-manylinux_2_34_x86_64"
        requires = ["triton~=3.9.0", "nvidia-cuda-runtime-cu12"]
        make_wheel(index.folder, "torch", "9.0.0", requires, files, tag)
    make_sdist(index.folder, "deepspeed", "9.0", {"a.egg-info/requires.txt": "torch\nscipy"})
    return index


def show(*arguments):
    return in_process("matrix", "show", *EVERY_SOURCE, *arguments).ok().json


def test_show_lists_what_is_possible_and_why_the_rest_is_not():
    builds = {build["torch"]: build for build in show("--gpu", "v100")["builds"]}
    assert builds["2.14.1+cu126"]["why_not"] is None
    assert "no kernels for V100" in builds["2.14.1"]["why_not"]
    assert not any(build["flash_attn"] for build in builds.values())
    assert show("--gpu", "a100", "--cuda", "11.8")["best"] == "2.6.0+cu118"
    assert "Not possible for V100" in envsmith("matrix", "show", "--gpu", "v100").ok().stdout


def test_show_offers_on_aarch64_only_the_builds_that_can_lock():
    why_not = {build["torch"]: build["why_not"] for build in show("--gpu", "gh200")["builds"]}
    for build in ("2.7.0+cu128", "2.7.1+cu128", "2.8.0+cu129"):
        assert "PyPI has no wheel for aarch64" in why_not[build]
    assert [why_not[build] for build in ("2.5.1+cu124", "2.9.0+cu129", "2.12.1+cu129")] == [
        None
    ] * 3


def test_the_aarch64_torch_that_has_no_cuda_in_its_version_locks(index, tmp_path):
    with PyTorchIndex(tmp_path / "pytorch") as pytorch:
        files, tag = {"torch/version.py": "cuda = '12.4'"}, "cp311-cp311-linux_aarch64"
        make_wheel(pytorch.shelf("cu124"), "torch", "2.5.1", files=files, tag=tag)
        sources = ("--source", f"pypi={index.url},pytorch={pytorch.url}")
        result = in_process("lock", "--gpu", "gh200", "--cuda", "12.4", *sources).ok().json
        assert (result["packages"]["torch"], result["cuda"]) == ("2.5.1", "12.4")
        assert any(".whl" in path for path, _ in pytorch.requests)
        in_process("lock", "--locked", *sources).ok()


@pytest.mark.parametrize(
    ("flags", "pin", "reason"),
    [
        ("--driver 535", "torch==2.16.0", "needs driver 580"),
        ("", "torch==2.16.0", "CUDA 12, which is preferred"),
        ("--cuda 11.8", "torch==2.7.1+cu118", "has a prebuilt flash-attn"),
        ("--cuda 11.7", "numpy==2.0.0", "built for numpy 1"),
        ("", "tqdm==1.0", "no rule is against it"),
    ],
)
def test_show_says_why_a_version_is_not_chosen(flags, pin, reason):
    assert reason in show("--gpu", "a100", *flags.split(), pin)["why"][pin][0]


def test_a_refusal_gives_its_facts_with_their_sources_and_each_nearest_request(index):
    result = in_process("lock", "--gpu", "a100", "--cuda", "12.8", "--with", "torch==2.16.0")
    assert result.first["fix"].endswith("--cuda 13.2 --with torch==2.16.0")
    *facts, other = result.first["evidence"]
    assert facts[0].startswith("torch==2.16.0 leaves torch 2.16.0, for CUDA 13.2")
    assert all("(source: " in fact for fact in facts)
    assert other == "as near: envsmith lock --gpu a100 --cuda 12.8"


def test_every_proved_stack_obeys_the_rules_and_is_a_build_in_the_matrix():
    matrix = load_matrix()
    assert len(matrix.tested) >= 12
    for proof in matrix.tested:
        assert matrix.build_of(proof.torch).cuda == proof.cuda
        target = Target((), proof.python, matrix.defaults.glibc, proof.machine)
        broken = matrix.conflicts_in(Stack(target, proof.cuda, proof.versions))
        # A trainer's bounds may leave no way round a warning about a class that it does not use.
        kept = [r for r in broken if r.severity != "note" and not (proof.trainer and r.uses)]
        assert [rule.reason for rule in kept] == [], proof.torch


def test_a_trainers_proved_stack_serves_only_requests_that_name_it():
    matrix = load_matrix()
    stacks = [proof for proof in matrix.tested if proof.trainer]
    assert stacks
    for proof in stacks:
        build = matrix.build_of(proof.torch)
        target = Target((), proof.python, matrix.defaults.glibc, proof.machine)
        assert matrix.nearest_tested(build, target, {proof.trainer}) is proof
        others = matrix.nearest_tested(build, target, proof.versions.keys() - {proof.trainer})
        assert others is not proof
        assert proof not in matrix.tested_on(build, target)


def test_a_users_matrix_adds_rules_and_gpus_and_overrides_a_rule(index):
    Path("mine.yaml").write_text("""
gpus: {Lab Card: {capability: 8.6}}
conflicts:
  - {when: {accelerate: ">=1.12"}, reason: it hangs here, source: our tracker, severity: note}
overrides:
  - {when: {torch: "", numpy: ">=2"}, severity: warning}
  - {when: {deepspeed: "", numpy: ""}, severity: off}
""")
    flags = ("--gpu", "lab card", "--cuda", "11.7", "--with", "numpy>=2", "--matrix", "mine.yaml")
    result = in_process("lock", *flags).ok()
    assert result.json["packages"]["deepspeed"] == "0.14.0"
    assert {"numpy-abi-mismatch", "it hangs here"} <= {
        *result.causes,
        *(found["message"].partition(": ")[2] for found in result.json["findings"]),
    }
    in_process("check").ok()
    Path("mine.yaml").write_text("gpus: {Lab Card: {capability: 8.6}}")
    assert in_process("check").status == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("overrides:\n- {when: {tqdm: ''}, severity: off}", "line 2: no rule is about"),
        ("conflict: []", "line 1: `conflict` is not a known key"),
        ("builds:\n  pypi:\n  - {torch: 9.0, cuda: 14.0}", "line 3: `python` is missing"),
    ],
)
def test_a_bad_matrix_file_is_refused_with_its_line(text, complaint):
    Path("mine.yaml").write_text(text)
    result = in_process("lock", *OLD, "--matrix", "mine.yaml")
    assert (result.status, complaint in result.first["message"]) == (2, True)


def test_a_release_beyond_the_matrix_is_locked_only_on_request_and_marked(future):
    plain = in_process("lock", "--gpu", "a100", "--driver", "600").ok()
    assert plain.json["packages"]["torch"] == "2.7.1"
    result = in_process("lock", "--with", "torch>=9", "--with", "deepspeed==9.0").ok()
    assert (result.json["cuda"], "scipy" in result.json["packages"]) == ("14.1", True)
    marked = [f["packages"] for f in result.json["findings"] if f["cause"] == "release-unproven"]
    assert marked == [["torch"], ["deepspeed"]]
    in_process("lock", "--locked").ok()
    assert in_process("lock", "--gpu", "t4", "--with", "torch>=9").causes == [
        "gpu-arch-unsupported"
    ]


def test_refresh_measures_new_releases_and_writes_rows_that_load(future, compiler, tmp_path):
    folder = shutil.copytree(bundled("matrices"), tmp_path / "matrices")
    with PyTorchIndex(tmp_path / "pytorch") as pytorch:
        files, tag = compiler.torch_files([KEPT], "13.6"), "cp312-cp312-manylinux_2_28_x86_64"
        make_wheel(pytorch.shelf("cu136"), "torch", "9.0.0+cu136", files=files, tag=tag)
        sources = ("--source", f"pypi={future.url},pytorch={pytorch.url}")
        result = in_process("matrix", "refresh", "--write", folder, *sources).ok().json
    assert result["new"] == ["torch==9.0.0", "torch==9.0.0+cu136", "deepspeed==9.0"]

    matrix = load_matrix.__wrapped__(folder)
    build = matrix.build_of(Version("9.0.0"))
    assert (build.cuda, build.glibc, str(build.triton)) == ((14, 1), (2, 34), "3.9.0")
    assert (build.kernels, build.has_cxx11_abi) == ({"x86_64": ((8, 0), (13, 0))}, True)
    assert build.pythons == [Release(3, minor) for minor in range(11, 16)]
    assert "scipy" in matrix.sdists["deepspeed"].requirements_of(Version("9.0"))
    Path("new.yaml").write_text(result["rows"])
    assert show("--gpu", "a100", "--cuda", "14.1", "--matrix", "new.yaml")["best"] == "9.0.0"
