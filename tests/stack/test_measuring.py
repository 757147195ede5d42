"""The measuring of the matrix, on real releases."""

import pytest

from scripts.measure.judge import Judge
from scripts.measure.pairs import all_pairs
from scripts.measure.runner import Runner
from scripts.measure.runs import Runs
from scripts.measure.store import Store

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def measure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measure")
    store = Store(folder)
    judge = Judge(store, Runner(store), Runs(folder / "runs.jsonl"))
    pairs = {pair.name: pair for pair in all_pairs()}

    def endings(name, *versions, checks=None):
        runs = judge.measure(pairs[name], versions, checks or pairs[name].checks)
        return [run.ending for run in runs]

    yield endings
    judge.runner.close()


def test_a_break_of_one_trainer_is_told_from_the_others(measure):
    sft, dpo, grpo = measure("transformers+trl", "4.47.0", "0.12.1")
    assert sft == "trains"
    assert dpo.startswith("fails: TypeError: DPOTrainer.log() takes 2 positional arguments")
    assert grpo == "unclear: trl <trl> has no GRPOTrainer"


@pytest.mark.parametrize(
    ("check", "versions", "ending"),
    [
        ("trainer-fsdp1", ("4.44.2", "0.33.0"), "trains"),
        ("trainer-fsdp1", ("4.44.2", "0.34.0"), "fails: RuntimeError: Error(s) in loading state"),
        ("trainer-fsdp2", ("4.52.4", "1.7.0"), "trains"),
        ("trainer-fsdp2", ("4.50.3", "1.6.0"), "fails: ValueError: When using FSDP2, a model"),
    ],
)
def test_fsdp_on_all_weights(measure, check, versions, ending):
    [seen] = measure("transformers+accelerate", *versions, checks=[check])
    assert seen.startswith(ending)


def test_triton_2_3_runs_the_kernels_that_it_can_compile(measure):
    assert measure("triton+liger-kernel", "2.3.1", "0.2.1") == ["trains"]
    [ending] = measure("triton+liger-kernel", "2.3.1", "0.3.1")
    assert ending == "fails: AttributeError: 'tensor' object has no attribute 'cast'"


@pytest.mark.parametrize(
    "versions",
    [
        ("4.46.2", "2024.11.5"),
        # It packs rows, for xformers and the flash attention of torch 2.6.
        ("4.57.3", "2025.12.9"),
    ],
)
def test_unsloth_trains_with_the_transformers_of_its_day(measure, versions):
    assert measure("transformers+unsloth", *versions) == ["trains"]
