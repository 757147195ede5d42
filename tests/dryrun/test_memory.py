"""Verdicts and advice from counts of memory, as the ledger writes them."""

import json

import pytest

from envsmith.dryrun.inside.journal import JOURNAL_FILE
from envsmith.dryrun.memory import CountedMemory
from envsmith.dryrun.run_folder import RunFolder

GIB = 1 << 30
LORA_7B = {"parameters": 7e9, "adapters": True, "checkpointing": True, "optimizer": "torch.AdamW"}


def peak(batch=None, copies=1, **sizes):
    return {
        "parts": [[kind, copies, int(size * GIB)] for kind, size in sizes.items()],
        "batch": batch,
    }


@pytest.fixture
def counted(tmp_path):
    def read(gpu, host=None, traits=LORA_7B, **more):
        entries = {**more, "memory": {"gpu": gpu, "host": host or {}, "traits": traits}}
        lines = (json.dumps({"kind": kind, "value": value}) for kind, value in entries.items())
        (tmp_path / JOURNAL_FILE).write_text("".join(f"{line}\n" for line in lines))
        return CountedMemory.read(RunFolder(tmp_path))

    return read


@pytest.mark.parametrize(
    ("activations", "sizes", "severities"),
    [(5, [24], []), (9, [24], ["warning"]), (11, [24], ["error"]), (11, [24, 48], ["warning"])],
)
def test_only_tensors_that_cannot_fit_are_an_error(counted, activations, sizes, severities):
    memory = counted({"training": peak([8, 512], weights=13, activations=activations)})
    assert [found.severity for found in memory.gpu_problems("it", sizes)] == severities


def test_a_twin_with_unpacked_weights_proves_nothing(counted):
    memory = counted({"loading": peak(weights=130)}, inexact="the twin's weights are not packed")
    [found] = memory.gpu_problems("a100", [80])
    assert found.severity == "warning"
    assert "not packed" in found.message


def test_a_model_that_is_spread_over_gpus_has_their_sum(counted):
    assert not list(counted({"training": peak(weights=130)}, pooled=2).gpu_problems("a100", [80]))


def test_the_mildest_setting_that_fits_is_named(counted):
    memory = counted({"training": peak([8, 2048], weights=13, activations=4, logits=16)})
    [found] = memory.gpu_problems("l4", [24])
    assert "on 8 x 2048 ids" in found.message
    assert found.fix.startswith("With a batch of 2 (accumulate the rest), it needs about 21.4 GiB")


def test_one_setting_is_not_given_two_values(counted):
    memory = counted({"training": peak([64, 8192], weights=1, logits=1500)})
    [found] = memory.gpu_problems("h100", [80])
    assert found.fix.startswith("With a batch of 1 (accumulate the rest), it needs about 28.9 GiB")


def test_advice_must_hold_at_every_peak(counted):
    gpu = {
        "training": peak([8, 2048], weights=26, optimizer=52, logits=40),
        "stepping": peak([8, 2048], weights=26, optimizer=52, gradients=26),
    }
    [found] = counted(gpu, traits={**LORA_7B, "adapters": False}).gpu_problems("a100", [80])
    assert "LoRA on 16-bit weights" in found.fix


def test_what_every_rank_gathers_is_counted_for_each(counted):
    ranks = {"world": 16, "local": 8}
    memory = counted(
        {"training": peak(weights=9)}, {"saving": peak(copies=8, other=48)}, ranks=ranks
    )
    assert memory.to_json()["host_at_save"]["bytes"] == 8 * (48 + 3) * GIB
    [found] = memory.host_problems(320)
    assert (found.severity, found.cause) == ("error", "host-out-of-memory")
    assert "rank 0 alone" in found.fix
    assert "72.0 GiB" in found.fix
    assert [found.severity for found in memory.host_problems(None)] == ["warning"]
    assert not list(memory.host_problems(640))
