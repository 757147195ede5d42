"""Errors between two packages: who they are, their versions, and the next step."""

from pathlib import Path

import pytest

from envsmith.compat.measured import MeasuredMatrix
from envsmith.explain.measurements import same_failure
from envsmith.explain.tracebacks import RaisedError
from envsmith.explain.versions import versions_stated
from tests.explain.test_command import explain
from tests.explain.test_job_errors import WRAPPING, failed, refused
from tests.support.commands import in_process
from tests.support.measured import ERRORS, measured, pair, versions

TRAINER = "transformers/trainer.py:train"
GETATTR = "torch/nn/modules/module.py:__getattr__"
OVERRIDE = failed("TypeError: DPOTrainer.log() takes 2 positional arguments but 3", TRAINER)
IMPORT = failed("ImportError: cannot import name 'A' from 'transformers'", "peft/a.py:<module>")
MODEL_CODE = failed("ValueError: too many values to unpack", "m.py:forward").replace(
    "m.py", "/cache/transformers_modules/m.py"
)
CASES = {
    "an override": (OVERRIDE, ["transformers", "trl"], True),
    "an import": (IMPORT, ["peft", "transformers"], True),
    "a lazy import": (
        IMPORT
        + WRAPPING
        + refused(
            "RuntimeError: Failed to import trl.a because of the following error:\n"
            "cannot import name 'A' from 'transformers'",
            "trl/import_utils.py:_get_module",
        ),
        ["peft", "transformers"],
        True,
    ),
    "a function that the code names": (
        failed("TypeError: f() got an unexpected keyword argument", "a/b.py:g", code="peft.f(x=1)"),
        ["a", "peft"],
        True,
    ),
    "an attribute": (
        failed("AttributeError: 'LlamaModel' object has no attribute 'a'", "trl/a.py:f", GETATTR),
        ["trl", "transformers"],
        False,
    ),
    "a patch": (failed("KeyError: 'a'", "unsloth/a.py:f"), ["unsloth", "transformers"], False),
    "a model's own code": (MODEL_CODE, ["transformers"], False),
    "the job's code": (
        failed("ModuleNotFoundError: No module named 'swift.a'"),
        ["ms-swift"],
        False,
    ),
    "a package's own class": (
        failed("AttributeError: 'PeftModel' object has no attribute 'a'", "peft/a.py:f"),
        None,
        False,
    ),
    "the job's own class": (
        failed("AttributeError: 'Net' object has no attribute 'config'", TRAINER, GETATTR),
        None,
        False,
    ),
}


@pytest.mark.parametrize(("log", "packages", "is_certain"), CASES.values(), ids=CASES)
def test_both_sides_are_named(log, packages, is_certain):
    result = explain(log)
    assert result.causes == (["package-api-mismatch"] if packages else [])
    assert (packages and result.first["packages"], result.json["certain"]) == (packages, is_certain)


def test_a_check_is_advised_only_where_it_could_show_the_error():
    assert "check --env DIR`" in explain(IMPORT).first["fix"]
    fix = explain(OVERRIDE).first["fix"]
    assert "--run" in fix
    assert "check --env" not in fix
    assert "If transformers is the more recent of the two, upgrade trl" in fix
    assert "envsmith check" not in explain(MODEL_CODE).first["fix"]


def test_the_jobs_own_override_is_the_side_that_is_behind():
    error = "TypeError: compute_loss() got an unexpected keyword argument 'count'"
    found = explain(failed(error, TRAINER, code="self.compute_loss(count=1)")).first
    assert "the job's code was written for another release of transformers" in found["message"]
    assert found["fix"].startswith("Give your override the arguments that transformers passes")


def test_a_test_of_versions_names_who_asked():
    error = "ImportError: peft<=0.9 is required for a normal functioning of this module, but found "
    frames = ("llamafactory/a.py:f", "transformers/utils/versions.py:_compare_versions")
    found = explain(refused(error + "peft==0.10.0.", *frames)).first
    assert found["packages"] == ["peft", "llamafactory"]
    assert found["fix"].endswith("The log shows peft 0.10.0.")


@pytest.mark.parametrize(
    ("line", "stated"),
    [
        ("trl                0.9.6", "trl 0.9.6"),
        ("liger_kernel==0.5.2", "liger-kernel 0.5.2"),
        ("Successfully installed peft-0.9.0 ms-swift-3.0.1", "peft 0.9.0, ms-swift 3.0.1"),
        ("read /a/site-packages/trl-0.9.6.dist-info/RECORD", "trl 0.9.6"),
        ("- PyTorch version: 2.7.1+cu126 (GPU)", "torch 2.7.1+cu126"),
        ("[INFO:swift] swift.__version__: 3.7.2", "ms-swift 3.7.2"),
        ('  "transformers_version": "4.51.3",', "transformers 4.51.3"),
        (
            "==((====))==  Unsloth 2025.9.4: Fast Llama patching. Transformers: 4.56.1.",
            "unsloth 2025.9.4, transformers 4.56.1",
        ),
        ("needs trl<0.9, but found trl==0.9.6.", "trl 0.9.6"),
        ("To fix: pip install trl==0.9.6", ""),
        ("will be removed in Transformers 4.46", ""),
    ],
)
def test_a_log_states_versions_and_advice_does_not(line, stated):
    assert ", ".join(f"{name} {version}" for name, version in versions_stated(line)) == stated


def test_the_log_knows_better_than_the_environment():
    for name, version in (("trl", "0.1"), ("transformers", "4.0")):
        info = Path(f"env/lib/python3.11/site-packages/{name}-{version}.dist-info")
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    fix = explain("transformers==4.47.0\n" + OVERRIDE, "--env", "env").first["fix"]
    assert fix.endswith("The log shows transformers 4.47.0. The environment has trl 0.1.")
    log = (
        "A module that was compiled using NumPy 1.x cannot be run in\nNumPy 2.0.0 as it may crash."
    )
    assert "`envsmith check --env env`" in explain(log, "--env", "env").first["fix"]
    assert in_process("explain", "job.log", "--env", "absent").causes == ["bad-input"]


@pytest.fixture
def explain_with(monkeypatch, tmp_path):
    """transformers 2.0 alone breaks the first trl, and all from 4.0 do."""
    entry = pair("transformers 1.0 2.0 3.0 4.0 5.0", "trl 0.1 0.2", train="TXTXx ...TT")
    pairs = measured(tmp_path, entry).pairs
    monkeypatch.setattr(MeasuredMatrix, "pairs", property(lambda _: pairs))

    def run(transformers, log):
        return explain(f"trl==0.1\ntransformers=={transformers}\n{log}")

    return run


def test_a_measured_error_needs_no_frames_and_names_a_pair_that_trains(explain_with):
    result = explain_with("4.0", ERRORS["x"])
    assert (result.causes, result.json["certain"]) == (["package-api-mismatch"], True)
    assert result.first["packages"] == ["trl", "transformers"]
    assert "measured to train is transformers==4.0 trl==0.2." in result.first["fix"]
    assert "The releases around these failed" in explain_with("5.0", ERRORS["x"]).first["fix"]
    assert explain_with("3.0", ERRORS["x"]).causes == []


def test_a_release_is_bad_only_with_its_measured_error_and_working_neighbours(explain_with):
    found = explain_with("2.0", ERRORS["x"]).first
    assert found["cause"] == "known-bad-release"
    assert "of transformers just before and after 2.0 train" in found["fix"]
    assert explain_with("2.0", OVERRIDE).causes == ["package-api-mismatch"]
    assert explain_with("2.0", "KeyError: 'a'").causes == []


def test_a_pair_that_trained_is_not_offered_as_its_own_cure(explain_with):
    fix = explain_with("3.0", OVERRIDE).first["fix"]
    assert "has this pair training" in fix
    assert "--run" not in fix


def test_a_known_test_of_versions_also_gets_a_pair_that_trains(explain_with):
    log = refused("ImportError: this requires transformers<4.0, and needs trl >= 0.2", "trl/a.py:f")
    assert "train is transformers==4.0 trl==0.2." in explain_with("4.0", log).first["fix"]


def test_a_measured_error_may_name_its_own_release(monkeypatch, tmp_path):
    monkeypatch.setitem(ERRORS, "x", "Exception: got <transformers> here")
    matrix = measured(tmp_path, pair("transformers 1.0 2.0", "trl 0.1", train="TX"))
    ran = versions("transformers==2.0 trl==0.1")
    assert same_failure(RaisedError("Exception", "got 2.0 here", 1), ran, matrix)
    assert not same_failure(RaisedError("Exception", "got 1.0 here", 1), ran, matrix)
