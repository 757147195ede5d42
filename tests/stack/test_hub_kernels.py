"""The real `kernels` and transformers, against a Hub on loopback."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from envsmith.build.venv import hub_kernel_guard
from envsmith.model.error_causes import cause_in
from tests.support.commands import uv
from tests.support.hub import COMMIT, KERNEL, MODEL, Hub

pytestmark = pytest.mark.long
DIRECT = f"import kernels; kernels.get_kernel('{KERNEL}', revision='v4').flash_attn_func"
FALLBACK = """
from transformers import AutoModelForCausalLM, LlamaConfig
config = LlamaConfig(hidden_size=64, intermediate_size=64, num_hidden_layers=1, vocab_size=8)
AutoModelForCausalLM.from_config(config, attn_implementation="flash_attention_2")
"""


@pytest.fixture(
    scope="module",
    params=[("0.10.4", "4.57.6"), ("0.17.3", "5.20.1"), ("0.19.3", "5.27.1")],
    ids="-".join,
)
def venv(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("hub") / "venv"
    pins = map("{}=={}".format, ("kernels", "transformers", "torch"), (*request.param, "2.14.1"))
    uv("venv", "--python", sys.executable, path)
    uv("pip", "install", "--python", path / "bin/python", *pins)
    for name, text in hub_kernel_guard(SimpleNamespace(versions=["kernels"])).items():
        (next(path.glob("lib/*/site-packages")) / name).write_text(text)
    return path


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in ("USE_HUB_KERNELS", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://{server.address}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield server


def errors_of(venv, code, **variables):
    command, env = [venv / "bin/python", "-c", code], os.environ | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize("code", [DIRECT, FALLBACK], ids=["direct", "fallback"])
def test_a_kernel_is_downloaded_only_if_that_is_allowed(venv, hub, code):
    assert cause_in(errors_of(venv, code)) == "unlocked-download"
    assert not hub.downloads
    assert not errors_of(venv, code, USE_HUB_KERNELS="YES")
    assert KERNEL in hub.downloads


def test_models_still_download(venv, hub):
    code = f"import kernels, huggingface_hub; huggingface_hub.snapshot_download('{MODEL}')"
    assert not errors_of(venv, code)
    assert set(hub.downloads) == {MODEL}


def test_a_pinned_kernel_loads(venv, hub):
    if list(venv.glob("lib/*/site-packages/kernels-0.10.*")):
        pytest.skip("this release has no LOCAL_KERNELS")
    options = ("--repo-type", "kernel", "--revision", COMMIT, "--local-dir", "fa2")
    subprocess.run([venv / "bin/hf", "download", KERNEL, *options], check=True)
    hub.downloads.clear()
    assert not errors_of(venv, FALLBACK, LOCAL_KERNELS=f"{KERNEL}=fa2")
    assert not hub.downloads
