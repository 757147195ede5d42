"""Locking from the PyTorch index, GitHub and Astral, against stand-ins with compiled wheels."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pip
import pytest

from envsmith.lockfile import format_lock, read_lock
from envsmith.sources import github as github_client
from envsmith.sources import http
from tests.support.commands import PYTHON, envsmith, in_process, uv
from tests.support.libraries import ADDED, DROPPED, KEPT, NEW_STRING, OLD_STRING
from tests.support.marks import needs_own_python
from tests.support.servers import refusing_address
from tests.support.sources import AstralIndex, GitHub, PyTorchIndex, sha256_of
from tests.support.wheels import make_wheel

LOCK = Path("pylock.toml")
OLD = ("--gpu", "a100", "--cuda", "11.8")
NEW = ("--gpu", "a100", "--cuda", "12.4")


class World:
    def __init__(self, index, pytorch, github, astral, compiler, monkeypatch):
        self.index, self.pytorch, self.github, self.astral = index, pytorch, github, astral
        self._compiler, self._monkeypatch = compiler, monkeypatch
        self.connect()

    def connect(self, **addresses):
        own = {name: getattr(self, name).url for name in ("pytorch", "github", "astral")}
        mirrors = {"pypi": self.index.url, **own, **addresses}
        listed = ",".join(f"{name}={url}" for name, url in mirrors.items() if url)
        self._monkeypatch.setenv("ENVSMITH_SOURCES", listed)

    def torch(self, version, triton, symbols, variant="cu118"):
        files = self._compiler.torch_files(symbols, f"{variant[2:4]}.{variant[4:]}")
        requires = [f"triton=={triton}", "nvidia-cuda-runtime-cu12"]
        shelf = self.pytorch.shelf(variant)
        return make_wheel(shelf, "torch", f"{version}+{variant}", requires, files)

    def flash_attn(self, version, label, *calls, python="cp311", shelf=None, gpu=("sm_80",)):
        files = {
            "flash_attn/__init__.py": "import torch",
            "flash_attn_2_cuda.abi3.so": self._compiler.extension(*calls or [KEPT], gpu=gpu),
        }
        folder, tag = shelf or self.github.shelf(f"v{version}"), f"{python}-{python}-linux_x86_64"
        # Upstream renames its wheels once they are built.
        path = make_wheel(folder, "flash-attn", version, ["torch", "einops"], files, tag)
        return path.rename(path.with_name(f"flash_attn-{version}+{label}-{tag}.whl"))


@pytest.fixture
def world(index, compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "_PAUSES_BETWEEN_TRIES", (0.01, 0.02, 0.03))
    compiler.stock_torch(index.folder)
    make_wheel(index.folder, "torch", "2.0.1", ["triton==2.0.0"])
    with (
        PyTorchIndex(tmp_path / "pytorch") as pytorch,
        GitHub(tmp_path / "github") as github,
        AstralIndex(tmp_path / "astral") as astral,
    ):
        world = World(index, pytorch, github, astral, compiler, monkeypatch)
        world.torch("2.6.0", "3.2.0", [KEPT, ADDED, OLD_STRING])
        world.torch("2.7.1", "3.3.1", [KEPT, ADDED, NEW_STRING])
        yield world


def lock(*flags):
    return in_process("lock", *flags)


def artifact(name):
    return next(package.artifact for package in read_lock(LOCK).packages if package.name == name)


def test_cuda_118_gets_a_true_cu118_torch_with_a_prebuilt_flash_attn(world, tmp_path):
    right = world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE", OLD_STRING)
    world.flash_attn("2.7.3", "cu11torch2.6cxx11abiTRUE", NEW_STRING)
    world.flash_attn("2.8.3", "cu12torch2.7cxx11abiTRUE")
    world.github.unhashed.add(right.name)
    make_wheel(world.pytorch.shelf("cu118"), "tqdm", "0.1")

    result = lock(*OLD).ok()
    packages = result.json["packages"]
    assert (result.json["cuda"], packages["torch"]) == ("11.8", "2.6.0+cu118")
    assert (packages["tqdm"], result.json["left_out"]) == ("1.0", {})
    assert "cuda-substituted" not in result.causes
    assert (artifact("flash-attn").filename, artifact("flash-attn").sha256) == (
        right.name,
        sha256_of(right),
    )
    assert artifact("torch").size
    assert "signature" not in LOCK.read_text()
    assert format_lock(read_lock(LOCK)) == LOCK.read_text()
    assert in_process("check").ok().verdicts == {"flash_attn_2_cuda.abi3.so": "matches"}

    in_process("build", "--into", "venv").ok()
    assert sum("signed" in path for path in world.github.downloads) == 1
    assert "environment-drift" not in in_process("smoke", "--time-limit", "20").causes


def test_plain_uv_and_pip_sync_install_a_lock_from_every_source(world, tmp_path):
    world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE")
    Path("in.txt").write_text("flash-attn\n")
    lock(*OLD, "-r", "in.txt", "--without", "pip", "--with", "numpy<2").ok()
    uv("venv", "--python", PYTHON, tmp_path / "a")
    uv("pip", "install", "--no-cache", "--python", tmp_path / "a", "-r", LOCK)

    in_process("export", "requirements", "-o", "out.txt").ok()
    uv("venv", "--python", PYTHON, tmp_path / "b")
    # pip-sync wants a newer pip there than venv bundles.
    next(tmp_path.glob("b/lib/*/site-packages")).joinpath("pip").symlink_to(pip.__path__[0])
    sync = [sys.executable, "-m", "piptools", "sync", "out.txt", "-i", world.index.url]
    subprocess.run([*sync, "--python-executable", tmp_path / "b/bin/python"], check=True)
    for venv in "ab":
        names = {path.name for path in (tmp_path / venv).glob("lib/*/site-packages/*-info")}
        assert {"torch-2.6.0+cu118.dist-info", "flash_attn-2.7.3.dist-info"} <= names
        assert "einops-1.0.dist-info" in names


def test_a_renamed_wheel_goes_into_an_image(world, base, engine, knows_base):
    knows_base()
    world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE")
    lock(*OLD, "--base", base).ok()
    image = in_process("build", "--into", "image").ok().json["image"]
    try:
        script = "import flash_attn, importlib.metadata as m; print(m.version('flash-attn'))"
        assert envsmith("run", "--", "python", "-c", script).ok().stdout == "2.7.3\n"
    finally:
        engine.api.remove_image(image, force=True)


def test_a_torch_with_no_hash_is_downloaded_once(world):
    wheel = next(world.pytorch.folder.glob("*/torch-2.7.1*"))
    world.pytorch.unhashed.add(wheel.name)
    lock(*OLD).ok()
    lock(*OLD, "--upgrade").ok()
    assert artifact("torch").sha256 == sha256_of(wheel)
    assert len(world.pytorch.downloads) == 1


def test_what_follows_torch_comes_from_its_index_even_as_a_dependency(world):
    for torch, vision in (("2.6.0", "0.21.0"), ("2.7.1", "0.22.1")):
        make_wheel(world.index.folder, "torchvision", vision, [f"torch=={torch}"])
        make_wheel(
            world.pytorch.shelf("cu118"),
            "torchvision",
            f"{vision}+cu118",
            [f"torch=={torch}+cu118"],
        )
    make_wheel(world.pytorch.shelf("cu118"), "torchvision", "0.2.0", ["torch"])
    make_wheel(world.index.folder, "timm", "1", ["torchvision<0.22"])
    packages = lock(*OLD, "--with", "timm").ok().json["packages"]
    assert (packages["torch"], packages["torchvision"]) == ("2.6.0+cu118", "0.21.0+cu118")


def test_a_wheel_whose_name_lies_gives_way_to_one_that_links(world):
    world.flash_attn("2.7.4.post1", "cu12torch2.6cxx11abiFALSE", NEW_STRING)
    world.flash_attn("2.7.4.post1", "cu12torch2.6cxx11abiTRUE", DROPPED)
    right = world.flash_attn("2.7.3", "cu12torch2.6cxx11abiTRUE", OLD_STRING)
    result = lock(*NEW).ok()
    assert artifact("flash-attn").filename == right.name
    assert "candidate-rejected" in result.causes
    before = LOCK.read_bytes()
    lock().ok()
    assert LOCK.read_bytes() == before


def test_if_every_wheel_fails_the_reason_is_given(world):
    world.flash_attn("2.7.4.post1", "cu12torch2.6cxx11abiFALSE", gpu=["sm_90"])
    assert "no kernels for A100" in lock(*NEW).ok().json["left_out"]["flash-attn"]


def test_an_asset_that_is_only_listed_is_not_locked(world):
    world.github.absent.add(world.flash_attn("2.7.4.post1", "cu12torch2.6cxx11abiFALSE").name)
    right = world.flash_attn("2.7.3", "cu12torch2.6cxx11abiFALSE")
    lock(*NEW).ok()
    assert artifact("flash-attn").filename == right.name


def test_an_asset_that_holds_another_release_is_not_locked(world):
    wrong = world.flash_attn("2.7.4.post1", "cu12torch2.6cxx11abiFALSE")
    wrong.rename(wrong.with_name(wrong.name.replace("2.7.4.post1", "2.7.4")))
    right = world.flash_attn("2.7.3", "cu12torch2.6cxx11abiFALSE")
    lock(*NEW).ok()
    assert artifact("flash-attn").filename == right.name


def test_astral_serves_where_the_upstream_wheel_is_known_to_fail(world):
    world.flash_attn("2.8.3", "cu12torch2.6cxx11abiFALSE", NEW_STRING)
    right = world.flash_attn("2.8.3", "cu.12.4.torch.2.6", shelf=world.astral.shelf("cu124"))
    lock(*NEW).ok()
    assert (artifact("flash-attn").filename, artifact("flash-attn").source) == (
        right.name,
        "astral",
    )
    assert not any(".whl" in path for path, _ in world.github.requests)


def test_a_prebuilt_wheel_outranks_a_newer_torch_and_the_usual_python(world):
    world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE", python="cp312")
    result = lock(*OLD).ok().json
    assert (result["packages"]["torch"], result["python"]) == ("2.6.0+cu118", "3.12")
    assert lock().ok().json["python"] == "3.12"
    result = lock(*OLD, "--python", "3.11").ok().json
    assert list(result["left_out"]) == ["flash-attn"]


def test_a_mirror_with_no_api_is_asked_for_the_planned_assets(world):
    world.github.has_api = False
    right = world.flash_attn("2.7.2.post1", "cu12torch2.6cxx11abiFALSE")
    lock(*NEW).ok()
    assert artifact("flash-attn").sha256 == sha256_of(right)


def test_a_gpu_that_cannot_use_flash_attn_asks_nobody_for_it(world):
    lock("--gpu", "t4", "--cuda", "11.7").ok()
    assert world.github.requests == world.astral.requests == world.pytorch.requests == []


def test_a_lock_goes_on_without_a_source_and_is_mended_when_it_is_back(world):
    world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE")
    with refusing_address() as address:
        world.connect(pytorch=f"http://{address}/whl", github=f"http://{address}")
        result = lock(*OLD).ok()
        assert (result.json["degraded"], result.json["cuda"]) == (True, "11.7")
        assert {"source-unreachable", "cuda-substituted"} <= set(result.causes)
        assert lock().ok().json["changes"] == {}
        refused = lock("--gpu", "a100", "--with", "torch==2.6.0+cu118", "-o", "pylock.b.toml")
        assert (refused.status, refused.causes[0]) == (3, "source-unreachable")
    world.connect()
    result = lock().ok().json
    assert (result["degraded"], result["cuda"], result["left_out"]) == (False, "11.8", {})
    assert result["packages"]["transformers"] == "5.27.1"


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize("is_barred", [True, False])
def test_a_pin_stays_when_its_source_does_not_answer(world, monkeypatch, is_cached, is_barred):
    world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE")
    lock(*OLD).ok()
    before = LOCK.read_bytes()
    for server in (world.pytorch, world.github):
        server.__exit__()
    if is_barred:
        world.connect(pytorch=None, github=None)
    if not is_cached:
        monkeypatch.setenv("ENVSMITH_CACHE", "other")
    assert not lock().ok().json["degraded"]
    assert LOCK.read_bytes() == before


def test_a_barred_source_is_no_degradation_and_is_not_asked(world):
    world.connect(pytorch=None, github=None, astral=None)
    result = lock(*OLD).ok()
    assert (result.json["degraded"], result.json["cuda"]) == (False, "11.7")
    assert "allow the pytorch source" in result.first["fix"]
    assert world.github.requests == world.astral.requests == world.pytorch.requests == []


def test_a_silent_source_is_given_up_on(world, monkeypatch):
    monkeypatch.setattr(http, "_LISTING_TIMEOUTS", (0.2, 0.2))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        world.connect(github=f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "github could not be reached" in lock(*NEW).ok().json["left_out"]["flash-attn"]


@pytest.mark.parametrize(
    ("refusals", "status"),
    [
        ([(429, {"Retry-After": "0"}), (503, {})], 0),
        ([(503, {})] * 4, 3),
        ([(403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": int(time.time()) + 9000})], 3),
    ],
)
def test_a_busy_source_is_waited_for_but_never_gone_without(world, refusals, status):
    world.flash_attn("2.7.3", "cu12torch2.6cxx11abiFALSE")
    world.github.refusals += refusals
    result = lock(*NEW)
    assert (result.status, LOCK.exists()) == (status, status == 0)
    assert ("GITHUB_TOKEN" in result.stdout) == (refusals[0][0] == 403)


def test_the_token_goes_to_github_alone(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    assert "Authorization" in github_client.api_headers("https://api.github.com/repos/a/b")
    assert "Authorization" not in github_client.api_headers("https://mirror.example/repos/a/b")


def test_upgrading_flash_attn_takes_a_late_asset_and_moves_nothing_else(world):
    assert "flash-attn" in lock(*NEW).ok().json["left_out"]
    world.flash_attn("2.7.3", "cu12torch2.6cxx11abiFALSE")
    assert lock().ok().json["changes"] == {}
    assert list(lock("--upgrade-package", "flash-attn").ok().json["changes"]) == ["flash-attn"]


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.6.0+cu118\n",
        "--extra-index-url {url}/cu118\ntorch<2.7\n",
        "-i {url}/cu118/\ntorch==2.6.0",
    ],
)
def test_a_requirements_file_chooses_its_cuda(world, text):
    Path("in.txt").write_text(text.format(url=world.pytorch.url))
    if "{url}" in text:
        world.connect(pytorch=None)
    assert lock("--gpu", "a100", "-r", "in.txt").ok().json["packages"]["torch"] == "2.6.0+cu118"


def test_a_wheel_in_a_requirements_file_brings_the_torch_in_its_name(world):
    wheel = world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE")
    Path("in.txt").write_text(f"{world.github.url}/a/b/releases/download/v2.7.3/{wheel.name}")
    assert lock("--gpu", "a100", "-r", "in.txt").ok().json["packages"]["torch"] == "2.6.0+cu118"


def test_check_reads_the_wheel_that_the_installer_of_flash_attn_would_fetch(world):
    world.flash_attn("2.8.3", "cu12torch2.7cxx11abiTRUE", DROPPED)
    Path("in.txt").write_text("torch==2.7.1\nflash-attn==2.8.3\n")
    check = ("check", "-r", "in.txt", "--gpu", "a100", "--fix-time", "0")
    assert in_process(*check).first["cause"] == "torch-abi-mismatch"
    world.connect(github=None)
    assert "not link-checked" in in_process(*check).ok().json["unchecked"][0]


def test_check_reads_a_cu118_pin(world):
    Path("in.txt").write_text("torch==2.6.0+cu118\n")
    result = in_process("check", "-r", "in.txt", "--gpu", "b200", "--fix-time", "0")
    assert result.first["cause"] == "gpu-arch-unsupported"
    assert "2.6.0+cu118" in result.first["message"]


@pytest.mark.parametrize("flags", ["--upgrade", "--upgrade-package torch", "--with torchvision"])
def test_an_outage_never_costs_a_lock_its_torch(world, flags):
    make_wheel(world.index.folder, "torchvision", "0.22.1", ["torch"])
    lock(*OLD).ok()
    before = LOCK.read_bytes()
    with refusing_address() as address:
        world.connect(pytorch=f"http://{address}/whl")
        assert lock(*flags.split()).status == 3
    assert LOCK.read_bytes() == before


def test_a_source_that_is_still_down_moves_nothing_and_excuses_no_typo(world):
    newest = next(world.pytorch.folder.glob("*/torch-2.7.1*"))
    away = newest.rename(world.pytorch.folder / newest.name)
    with refusing_address() as address:
        world.connect(astral=f"http://{address}/simple")
        assert lock(*OLD).ok().json["degraded"]
        away.rename(newest)
        assert lock().ok().json["changes"] == {}
        assert lock("--with", "no-such-package").status == 1


def test_a_signed_address_that_fails_is_not_recorded(world):
    world.flash_attn("2.7.3", "cu12torch2.6cxx11abiFALSE")
    with refusing_address() as address:
        world.github.file_host = address
        result = lock(*NEW).ok()
    assert result.json["degraded"]
    assert "signature" not in LOCK.read_text() + result.stdout


def test_a_users_own_wheel_may_beat_the_ones_on_offer(world):
    world.flash_attn("2.7.3", "cu12torch2.6cxx11abiFALSE")
    Path("mine").mkdir()
    make_wheel(Path("mine"), "flash-attn", "2.7.4.post1")
    Path("in.txt").write_text("-f mine\nflash-attn\n")
    assert lock(*NEW, "-r", "in.txt").ok().json["packages"]["flash-attn"] == "2.7.4.post1"


@needs_own_python
def test_pip_tools_takes_wheels_from_the_other_sources_too(world):
    wheel = world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE", python=f"cp3{PYTHON[2:]}")
    Path("in.txt").write_text("flash-attn\n")
    result = lock(*OLD, "-r", "in.txt", "--resolver", "pip-tools", "--python", PYTHON).ok().json
    assert (result["packages"]["torch"], "einops" in result["packages"]) == ("2.6.0+cu118", True)
    assert artifact("flash-attn").filename == wheel.name
