"""`lock --for`, and `preflight` against the lock."""

import shutil
from pathlib import Path

import pytest

from envsmith.model.lockfile import read_lock
from tests.support.commands import in_process
from tests.support.jobs import model, preflight
from tests.support.wheels import make_wheel

LOCK, JOB = Path("pylock.toml"), Path("job.yaml")
QLORA = "cutoff_len: 64\nmodel_name_or_path: model\nquantization_bit: 4\n"


@pytest.fixture(autouse=True)
def _packages(index, monkeypatch):
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    for name in ("llamafactory", "liger-kernel"):
        make_wheel(index.folder, name, "1.0")
    JOB.write_text(QLORA)


def lock(*flags):
    return in_process("lock", "--gpu", "t4", "--without", "deepspeed", "--for", JOB, *flags)


def messages(result, cause):
    return [f["message"] for f in result.json["findings"] if f["cause"] == cause]


def test_it_adds_what_the_job_needs_and_is_stale_only_when_the_needs_change():
    model(model_type="mega")
    result = lock().ok().json
    assert result["packages"]["transformers"] == "4.57.3"
    assert result["for_job"] == {
        "llamafactory": "cutoff_len in job.yaml",
        "bitsandbytes": "quantization_bit in job.yaml (4)",
        "transformers": "model (mega), known to <=4.57.6",
    }
    assert read_lock(LOCK).named == ["bitsandbytes", "llamafactory", "transformers"]
    assert "\nformat = 3\n" in LOCK.read_text()

    JOB.write_text(QLORA + "learning_rate: 1\n")
    shutil.rmtree("model")
    assert (
        "the lock's record of model"
        in messages(in_process("lock", "--locked").ok(), "job-unread")[0]
    )
    JOB.write_text(QLORA + "enable_liger_kernel: true\n")
    assert in_process("lock", "--locked").first["evidence"] == [
        "--for requirements: none in the lock, liger-kernel now"
    ]
    assert list(in_process("lock").ok().json["changes"]) == ["liger-kernel"]
    JOB.unlink()
    assert in_process("lock", "--locked").status == 2
    assert in_process("lock").ok().json["changes"] == {}


def test_the_users_own_flags_win_and_a_bound_that_leaves_room_is_combined():
    model(model_type="qwen3")
    result = lock("--without", "bitsandbytes", "--with", "transformers==4.49.0").ok()
    assert "bitsandbytes" not in result.json["packages"]
    assert list(result.json["for_job"]) == ["llamafactory"]
    assert len(messages(result, "job-needs-package")) == 2
    assert lock("--with", "transformers<4.52").ok().json["packages"]["transformers"] == "4.51.3"


def test_an_ancient_trainer_is_no_way_round_its_bound_on_transformers(index):
    make_wheel(index.folder, "llamafactory", "1.0", ["transformers<5"])
    make_wheel(index.folder, "llamafactory", "0.8.3")
    model(model_type="qwen3_5")
    result = lock()
    assert (result.status, result.first["cause"]) == (1, "requirement-conflict")
    assert "transformers is for model (qwen3_5), known to >=5.2.0" in result.first["evidence"]


def test_a_type_that_is_newer_than_the_table_is_looked_for_in_newer_wheels(index):
    path = "transformers/models/auto/auto_mappings.py"
    for version, name in (("90.0", "old"), ("91.0", "ours")):
        text = f"CONFIG_MAPPING_NAMES = OrderedDict([('{name}', 'Config')])"
        make_wheel(index.folder, "transformers", version, files={path: text})
    model(model_type="ours")
    assert lock().ok().json["for_job"]["transformers"] == "model (ours), known to >=91.0"


@pytest.mark.parametrize(
    ("config", "more", "said"),
    [
        ({"model_type": "ours"}, "", "no release of transformers knows model (ours)"),
        (
            {"model_type": "qwen3", "auto_map": {"AutoConfig": "a.B"}},
            "trust_remote_code: true",
            "runs its own code",
        ),
        ({}, "model_name_or_path: org/absent", "--source leaves the hub out"),
    ],
)
def test_a_model_that_says_nothing_of_transformers_is_not_passed_over(config, more, said):
    model(**config)
    JOB.write_text(QLORA + more)
    result = lock().ok()
    assert "transformers" not in result.json["for_job"]
    assert said in messages(result, "job-unread")[0]


def test_preflight_names_what_the_lock_lacks_and_locking_for_the_job_mends_it():
    model(model_type="qwen3")
    JOB.write_text(QLORA + "enable_liger_kernel: true\n")
    flags = ("--without", "bitsandbytes", "--with", "transformers==4.49.0")
    in_process("lock", "--gpu", "t4", *flags).ok()
    Path("train.sh").write_text("llamafactory-cli train job.yaml\n")
    found = preflight("--gpu-memory", "80", command="bash train.sh").json["findings"]
    assert [(f["cause"], f["severity"], *f["packages"]) for f in found if f["packages"]] == [
        ("job-needs-package", "error", "bitsandbytes"),
        ("job-needs-package", "error", "liger-kernel"),
        ("model-unsupported", "error", "transformers"),
        ("job-needs-package", "warning", "llamafactory"),
    ]
    Path("envsmith.yaml").write_text("gpu: t4\nfor: train.sh\n")
    in_process("lock").ok()
    found = preflight("--gpu-memory", "80", command="bash train.sh").ok().json["findings"]
    assert [f for f in found if f["packages"]] == []
