"""Real environments, broken as users break them."""

import pytest

from envsmith.smoke.probe.plan import Plan
from tests.support.commands import envsmith, uv
from tests.support.probe import run_check

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("no_gpu")]


def install(venv, *requirements):
    uv("pip", "install", "--no-cache", "--no-deps", "--python", venv / "bin/python", *requirements)


def failure(venv, **env):
    result = envsmith("smoke", "--env", venv, "--json", env=env)
    assert (result.status, result.json["level"]) == (1, "cpu")
    return result


def static_error(venv):
    """The first thing that `check` says of it, without running it."""
    result = envsmith("check", "--env", venv, "--fix-time", 0, "--json")
    assert result.status == 1
    return result.first


def with_a_gpu(stand_ins, *preloads):
    return {
        "LD_LIBRARY_PATH": str(stand_ins),
        "LD_PRELOAD": " ".join(str(stand_ins / name) for name in preloads),
    }


def test_an_xformers_built_for_another_torch_is_foreseen(spare_venv):
    install(spare_venv, "xformers==0.0.22.post7")
    foreseen = static_error(spare_venv)
    assert (foreseen["file"], foreseen["evidence"][0]) == ("xformers/_C.so", "libcudart.so.12")
    assert "links against torch 2.1.0" in foreseen["message"]


def test_a_bitsandbytes_that_imports_only_where_there_is_no_gpu(spare_venv):
    install(spare_venv, "bitsandbytes==0.45.5")
    result = failure(spare_venv)
    assert result.checks["finetune"]["status"] == "passed"
    assert result.checks["finetune (simulated A100)"]["status"] == "failed"
    [found] = result.errors
    assert (found["cause"], found["packages"]) == (
        "package-api-mismatch",
        ["bitsandbytes", "triton"],
    )
    assert found["message"].startswith("on a simulated A100, ImportError")


def test_numpy_2(spare_venv):
    install(spare_venv, "numpy>=2")
    outcome = run_check(spare_venv, "numpy", Plan())
    assert (outcome["status"], outcome["problems"][0]["cause"]) == ("failed", "numpy-abi-mismatch")


def test_a_deleted_cublas(spare_venv):
    next(spare_venv.rglob("libcublas.so.11")).unlink()
    found = failure(spare_venv).first
    assert (found["cause"], found["packages"]) == ("cuda-library-missing", ["nvidia-cublas-cu11"])
    assert "libcublas.so.11" in static_error(spare_venv)["evidence"]
