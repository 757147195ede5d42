"""--ignore overrules an error, and everything made from the lock says so."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from envsmith.model.lockfile import read_lock
from envsmith.publish import evidence, reports
from envsmith.smoke.probe.outcome import Outcome, Problem
from envsmith.smoke.verdict import FinishedCheck, judge
from tests.support.commands import in_process
from tests.support.environments import make_environment
from tests.support.wheels import make_wheel

LOCK = Path("pylock.toml")
STORED = Path(__file__).parents[1] / "stored"
ENTRY = "package-api-mismatch:my-kernels"


@pytest.fixture
def broken(index):
    """A package that imports a name which its dependency lacks."""
    files = {"my_kernels/__init__.py": "from helper import gone\n"}
    return [
        make_wheel(index.folder, "helper", "1.0", files={"helper/__init__.py": ""}),
        make_wheel(index.folder, "my-kernels", "1.0", ["helper"], files),
    ]


def mismatches(result):
    return {f["severity"] for f in result.json["findings"] if f["cause"] == "package-api-mismatch"}


def test_the_lock_records_it_and_later_commands_honour_it_until_it_is_dropped(broken):
    request = ("lock", "--gpu", "t4", "--with", "my-kernels")
    assert in_process(*request, "--ignore", "package-api-mismatch:tqdm").status == 1
    locked = in_process(*request, "--ignore", "Package_API_Mismatch:My_Kernels").ok()
    assert read_lock(LOCK).request.ignore == (ENTRY,)
    assert "\nformat = 3\n" in LOCK.read_text()
    for result in (locked, *map(in_process, ("check", "lock")), in_process("lock", "--locked")):
        assert mismatches(result.ok()) == {"warning"}
        assert "ignore-unused" not in result.causes

    assert in_process("lock", "--no-ignore", "ptx-only").status == 2
    assert in_process("lock", "--no-ignore", ENTRY, "--locked").causes == ["lock-stale"]
    assert in_process("lock", "--no-ignore", ENTRY).status == 1
    in_process("lock", "--no-ignore", "package-api-mismatch", "--without", "my-kernels").ok()
    assert "\nformat = 1\n" in LOCK.read_text()
    assert read_lock(LOCK).request.ignore == ()


@pytest.mark.parametrize("subject", [("-r", "in.txt", "--fix-time", "0"), ("--env", "env")])
def test_check_takes_it_from_a_flag_or_the_settings(broken, subject):
    Path("in.txt").write_text("my-kernels==1.0\n")
    make_environment(Path("env"), wheels=broken)
    check = ("check", "--gpu", "t4", *subject)
    assert mismatches(in_process(*check)) == {"error"}
    assert mismatches(in_process(*check, "--ignore", "package-api-mismatch").ok()) == {"warning"}
    Path("envsmith.yaml").write_text(f"ignore: [{ENTRY}]\n")
    findings = in_process(*check, "--ignore", "ptx-only").ok().json["findings"]
    assert [f["message"] for f in findings if f["cause"] == "ignore-unused"] == [
        "--ignore ptx-only matched no error here"
    ]


def test_a_misspelt_cause_is_refused_with_the_nearest():
    result = in_process("lock", "--gpu", "t4", "--ignore", "undefined-symbols:torch")
    assert (result.status, result.first["fix"].split("?")[0]) == (
        2,
        "Did you mean undefined-symbol",
    )
    assert in_process("check", "--ignore", "undefined-symbol:").status == 2
    Path("envsmith.yaml").write_text("gpu: t4\nignore: ptx\n")
    assert "envsmith.yaml" in in_process("lock").first["message"]


@pytest.fixture
def ignoring():
    lock = read_lock(STORED / "pylock.format-1.toml")
    return replace(lock, request=replace(lock.request, ignore=("native-crash",)), newest_format=3)


def test_an_ignored_failure_of_the_smoke_test_is_no_pass(ignoring):
    failed = Outcome("failed", "it crashed", [Problem("it crashed", "native-crash")])
    checks = [FinishedCheck("extensions", 1, failed)]
    report = judge(checks, ignoring, None, require_gpu=False)
    assert [(f.cause, f.severity) for f in report.findings] == [("native-crash", "warning")]
    assert (report.level, report.checks[0].status) == ("cpu", "failed")
    assert judge(checks, ignoring, None, require_gpu=True).findings[0].severity == "error"

    passed = reports.read_run(STORED / "report.format-1.json")
    for changed in (report, replace(passed.report, findings=report.findings)):
        run = replace(passed, report=changed)
        assert [f.cause for f in reports.failures(run, ignoring)] == ["smoke-failed"]


def test_the_evidence_names_what_was_ignored(ignoring):
    run = reports.read_run(STORED / "report.format-1.json")
    reference = SimpleNamespace(name="example.com/image")
    image = SimpleNamespace(
        image_id=run.image_id, digest=run.digest, reference=reference, labels={}
    )
    statement = json.loads(evidence.statement_of(run, image, ignoring))
    assert statement["predicate"]["envsmith"]["ignored"] == ["native-crash"]
    assert [f.cause for f in reports.caveats(image, ignoring)] == ["errors-ignored"]
