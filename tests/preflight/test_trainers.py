"""A trainer is one record of trainers.yaml."""

from pathlib import Path

import pytest

from envsmith.job import trainers
from envsmith.preflight.read_job import read_jobs
from tests.support.jobs import model, preflight

RECORD = """
tunekit:
  title: TuneKit
  config-keys: [recipe_name]
  defaults: {max_length: 384, per_device_train_batch_size: 3, lora_r: 4}
  checkpoints-by-default: true
  default-zero-stage: 3
  sharded-quantization-fix: Use its single-GPU recipe.
"""


@pytest.fixture
def tunekit(monkeypatch, tmp_path):
    path = tmp_path / "trainers.yaml"
    path.write_text(trainers.TRAINERS_FILE.read_text() + RECORD)
    monkeypatch.setattr(trainers, "TRAINERS_FILE", path)
    trainers.known_trainers.cache_clear()
    yield
    trainers.known_trainers.cache_clear()


@pytest.mark.usefixtures("tunekit")
@pytest.mark.parametrize(
    ("command", "config"),
    [("tunekit run", None), ("torchrun -m tunekit.train", None), (None, "recipe_name: a")],
)
def test_a_trainer_is_added_by_data_alone(command, config):
    Path("job.yaml").write_text(config or "seed: 1")
    (job,), _ = read_jobs([command] if command else [], [Path("job.yaml")])
    assert (job.length, job.batch, job.checkpointing) == (384, 3, True)
    assert job.lora is None  # A default rank does not turn LoRA on.


@pytest.mark.usefixtures("tunekit")
def test_its_findings_come_from_its_record():
    found = preflight(command=f"tunekit run --model {model()} --use_deepspeed --bits 4").first
    assert found["message"].endswith("ZeRO-3: TuneKit cannot combine them")
    assert found["fix"] == "Use its single-GPU recipe."


def test_a_config_whose_name_has_no_suffix_is_not_taken_for_defaults():
    Path("settings").write_text("lora_r: 32")
    (job,), _ = read_jobs(["trl sft"], [Path("settings")])
    assert job.lora.rank == 32
