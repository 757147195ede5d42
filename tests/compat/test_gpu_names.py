"""GPU names as nvidia-smi, Slurm and Kubernetes print them."""

import pytest

from envsmith.compat.load import load_matrix
from envsmith.errors import UsageError
from envsmith.preflight.facts import memory_sizes
from envsmith.smoke.backends.slurm import resources

GPUS = load_matrix().gpus


@pytest.mark.parametrize(
    ("printed", "name", "capability"),
    [
        ("nvidia_h100_80gb_hbm3_3g.40gb", "H100", "9.0"),
        ("NVIDIA-A100-SXM4-80GB-MIG-3g.40gb", "A100", "8.0"),
        ("a100_80", "A100", "8.0"),
        ("GRID A100X-20C", "A100", "8.0"),
        ("NVIDIA A10-4Q", "A10", "8.6"),
        ("v100d32q", "V100", "7.0"),
        ("titanrtx", "TITAN RTX", "7.5"),
        ("titan_v", "TITAN V", "7.0"),
        ("rtx8000", "Quadro RTX 8000", "7.5"),
        ("Quadro RTX 4000 with Max-Q Design", "Quadro RTX 4000", "7.5"),
        ("NVIDIA RTX 4000 SFF Ada Generation", "RTX 4000 Ada", "8.9"),
        ("NVIDIA RTX PRO 4000 Blackwell SFF Edition", "RTX PRO 4000", "12.0"),
        ("rtx_pro_6000_blackwell_max", "RTX PRO 6000", "12.0"),
        ("nvidia_rtx_a4500", "RTX A4500", "8.6"),
        ("NVIDIA GeForce RTX 5090 D v2", "RTX 5090", "12.0"),
        ("NVIDIA L20", "L20", "8.9"),
        ("Tesla K80", "K80", "3.7"),
        ("a2", "A2", "8.6"),
        ("a2-highgpu-1g", "A100", "8.0"),
        ("p4d.24xlarge", "A100", "8.0"),
    ],
)
def test_a_printed_name_finds_its_gpu(printed, name, capability):
    gpu = GPUS.find(printed)
    assert (gpu.name, str(gpu.capability)) == (name, capability)


@pytest.mark.parametrize(
    "printed",
    [
        *("rtx4000", "rtx5000", "rtx_6000", "TITAN X (Pascal)", "Quadro_RTX", "tesla"),
        # Each is near the name of a GPU with another capability.
        *("Quadro 6000", "NVIDIA GeForce RTX 3050 A Laptop GPU", "RTX A6000 Ada", "p4d"),
        "a100 h100",
    ],
)
def test_a_name_that_could_be_another_chip_is_refused(printed):
    with pytest.raises(UsageError):
        GPUS.find(printed)


def test_a_slurm_job_asks_for_a_whole_gpu_before_a_slice_of_one():
    nodes = "gpu* 1 gpu:a100_1g.5gb:7,gpu:titanrtx:2,gpu:a100_80:4\n"
    assert resources(nodes, ["sm_80"], []) == ["--gres=gpu:a100_80:1", "--partition=gpu"]


@pytest.mark.parametrize(
    ("spelling", "sizes"),
    [
        ("a100_3g.20gb", (20,)),
        ("a2-highgpu-1g", (40,)),
        ("GRID A100-10C", (10,)),
        ("a100", (40, 80)),
    ],
)
def test_the_memory_in_a_name_is_not_its_count_of_slices_or_cards(spelling, sizes):
    assert memory_sizes(load_matrix().gpus.find(spelling), spelling) == sizes
