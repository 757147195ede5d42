"""Locking again, seeding from proved stacks, and the pip-tools engine."""

from pathlib import Path

import pytest

from envsmith.analysis.checker import Checker
from envsmith.compat.load import load_matrix
from envsmith.model.lockfile import read_lock
from tests.support.commands import PYTHON, in_process
from tests.support.marks import needs_own_python
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("index")
LOCK = Path("pylock.toml")
T4 = ("--gpu", "t4")
OWN_PYTHON = ("--python", PYTHON)


def lock(*flags):
    return in_process("lock", *flags)


def test_an_upgrade_says_what_changed(index):
    lock(*T4).ok()
    for name in ("tqdm", "psutil"):
        make_wheel(index.folder, name, "2.0")
    moved = {"from": "1.0", "to": "2.0"}
    assert lock("--upgrade-package", "TQDM").ok().json["changes"] == {"tqdm": moved}
    assert lock("--upgrade").ok().json["changes"] == {"psutil": moved}
    assert lock("--upgrade-package", "tdqm").status == 2


def test_upgrading_torch_keeps_the_other_pins(index):
    newest = next(index.folder.glob("torch-2.10.0*"))
    away = newest.rename(index.folder.parent / newest.name)
    lock(*T4).ok()
    away.rename(newest)
    make_wheel(index.folder, "tqdm", "2.0")
    assert lock().ok().json["changes"] == {}
    assert set(lock("--upgrade-package", "torch").ok().json["changes"]) == {"torch", "triton"}


def test_a_bound_that_leaves_torch_where_it_is_moves_nothing(index):
    lock(*T4).ok()
    make_wheel(index.folder, "tqdm", "2.0")
    assert lock("--with", "torch<3").ok().json["changes"] == {}


def test_another_build_of_a_pinned_release_changes_nothing(index):
    lock(*T4).ok()
    before = LOCK.read_bytes()
    make_wheel(index.folder, "tqdm", "1.0", tag="cp311-cp311-manylinux_2_28_x86_64")
    lock("--gpu", "Tesla T4").ok()
    assert LOCK.read_bytes() == before


def test_locked_fails_only_if_the_lock_is_stale_and_never_writes(index):
    assert lock(*T4, "--locked").causes == ["lock-stale"]
    Path("in.txt").write_text("tqdm\n")
    lock(*T4, "-r", "in.txt").ok()
    before = LOCK.read_bytes()
    make_wheel(index.folder, "tqdm", "2.0")
    Path("in.txt").write_text("# A comment.\ntqdm\n")
    lock("--locked").ok()
    for flags in (["--gpu", "a100", "-r", "in.txt"], ["--with", "scipy"]):
        assert lock("--locked", *flags).causes == ["lock-stale"]
    Path("in.txt").write_text("tqdm>=2\n")
    result = lock("--locked")
    assert (result.status, result.first["evidence"]) == (
        1,
        ["-r requirements: tqdm in the lock, tqdm>=2 now"],
    )
    assert LOCK.read_bytes() == before


def test_a_package_cut_out_of_a_lock_is_noticed():
    lock(*T4).ok()
    parts = LOCK.read_text().split("[[packages]]")
    LOCK.write_text("[[packages]]".join(p for p in parts if 'name = "triton"' not in p))
    assert lock("--locked").causes == ["lock-stale"]
    assert "the set lacks it" in in_process("check").first["message"]


def test_a_new_lock_starts_from_a_proved_stack_and_an_upgrade_goes_past_it(index):
    proof = next(p for p in load_matrix().tested if (str(p.torch), p.python) == ("2.10.0", (3, 11)))
    for version in (proof.versions["tqdm"], "99"):
        make_wheel(index.folder, "tqdm", str(version))
    result = lock(*T4).ok().json
    assert (result["packages"]["tqdm"], result["proved"]) == (str(proof.versions["tqdm"]), None)
    assert lock("--upgrade").ok().json["packages"]["tqdm"] == "99"


def test_a_verdict_is_remembered_only_for_the_same_files_and_conditions(index, monkeypatch):
    checks, check = [], Checker.check
    monkeypatch.setattr(Checker, "check", lambda *a, **k: checks.append(1) or check(*a, **k))
    lock(*T4).ok()
    lock(*T4, "-o", "pylock.b.toml").ok()
    assert len(checks) == 1
    lock(*T4, "--driver", "550", "--cuda", "12.8", "-o", "pylock.c.toml").ok()
    make_wheel(index.folder, "tqdm", "1.0", files={"tqdm.py": "# Other bytes."})
    lock(*T4, "-o", "pylock.d.toml").ok()
    in_process("check").ok()
    assert len(checks) == 4


@needs_own_python
def test_pip_tools_locks_the_same_files_under_the_same_rules(tmp_path, monkeypatch):
    monkeypatch.setenv("SDIST_MARK", str(tmp_path / "ran"))
    flags = ("--gpu", "a100", "--cuda", "12.1", "--with", "transformers==4.42.4", *OWN_PYTHON)
    lock(*flags, "-o", "pylock.uv.toml").ok()
    lock(*flags, "--resolver", "pip-tools").ok()
    assert read_lock(LOCK).packages == read_lock(Path("pylock.uv.toml")).packages
    assert not (tmp_path / "ran").exists()


@needs_own_python
def test_pip_tools_names_what_cannot_be_resolved():
    result = lock(*T4, *OWN_PYTHON, "--resolver", "pip-tools", "--with", "tqdm>5")
    assert (result.status, result.first["packages"]) == (1, ["tqdm"])


@pytest.mark.parametrize("target", ["--gpu t4 --python 3.10", "--gpu gh200"])
def test_pip_tools_refuses_a_target_that_is_not_its_interpreter(target):
    result = lock(*target.split(), "--resolver", "pip-tools")
    assert (result.status, result.causes) == (2, ["host-unsuitable"])
    assert "--resolver uv" in result.first["fix"]


def test_a_grace_host_gets_aarch64_wheels(index):
    for machine in ("x86_64", "aarch64"):
        make_wheel(index.folder, "native", "1", tag=f"cp311-cp311-manylinux_2_28_{machine}")
    assert lock("--gpu", "gh200", "--with", "native").ok().json["cuda"] == "13.2"
    assert "manylinux_2_28_x86_64" not in LOCK.read_text()
    assert "platform_machine == 'aarch64'" in LOCK.read_text()
