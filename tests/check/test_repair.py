"""Break a real environment, run the printed command in a shell, and check again."""

# ruff: noqa: F401, F811 (fixtures of other files)
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.check.test_command import index, lock, publish
from tests.sources.test_optional_sources import world
from tests.support.commands import PYTHON, in_process, uv
from tests.support.environments import make_environment
from tests.support.images import SUITABLE, make_base
from tests.support.libraries import DROPPED, KEPT
from tests.support.wheels import make_sdist, make_wheel

pytestmark = pytest.mark.usefixtures("no_engine")
ENV = "my env's"
TORCH = ("torch==2.6.0", "triton==3.2.0", "nvidia-cuda-runtime-cu12")


@pytest.fixture
def install(index):
    for version, code, requires in [
        ("1", "", []),
        ("2", "new = 1", ["base>=2", "added"]),
        ("3", "new = 1", ["base>=3"]),
    ]:
        make_wheel(index.folder, "lib", version, requires, {"lib/__init__.py": code})
        make_wheel(index.folder, "base", version)
        make_wheel(index.folder, "bystander", version, ["never-installed"])
    make_wheel(index.folder, "added", "1")
    app = {
        "app/__init__.py": "from lib import new",
        "app-1.dist-info/entry_points.txt": "[console_scripts]\napp = app:main",
    }
    make_wheel(index.folder, "app", "1", ["lib"], app)

    def install(*pins):
        uv("venv", "--python", sys.executable, ENV)
        uv("pip", "install", "--no-cache", "-p", ENV, "--no-deps", "-i", index.url, *pins)

    return install


def check():
    return in_process("check", "--env", ENV, "--gpu", "a100")


def installed():
    return {path.stem for path in Path(ENV).glob("lib/*/site-packages/*.dist-info")}


def repair():
    """What the command removed, and what it added."""
    broken, before = check(), installed()
    command = broken.json["command"]
    assert command, broken.json["unchecked"]
    assert broken.errors[0]["fix"].endswith(command)
    subprocess.run(command, shell=True, check=True, env=os.environ | {"UV_NO_CACHE": "1"})
    assert check().ok().json["command"] is None
    return before - installed(), installed() - before


def test_the_command_moves_all_that_must_move_and_nothing_else(install):
    install("app==1", "lib==1", "base==1", "bystander==1")
    make_environment(Path(ENV), [("private", "1", ["base<3"])])
    assert repair() == ({"lib-1", "base-1"}, {"lib-2", "base-2", "added-1"})


def test_a_dependency_that_is_missing_is_added(install):
    install("app==1", "bystander==1")
    assert repair() == (set(), {"lib-3", "base-3"})


def test_an_extension_moves_before_torch_does(install, publish, compiler):
    publish(compiler.extension(DROPPED), "1.0")
    publish(compiler.extension(KEPT), "2.0")
    install(*TORCH, "ext==1.0")
    assert repair() == ({"ext-1.0"}, {"ext-2.0"})


def test_several_small_packages_move_before_torch_does(install, publish, compiler):
    names = ("one", "two", "three")
    for name in names:
        publish(compiler.extension(DROPPED), "1.0", name=name)
        publish(compiler.extension(KEPT), "2.0", name=name)
    install(*TORCH, *(f"{name}==1.0" for name in names))
    assert repair()[1] == {f"{name}-2.0" for name in names}


def test_torch_moves_with_what_it_pins(install, publish, compiler):
    publish(compiler.extension(DROPPED), "1.0")
    install(*TORCH, "ext==1.0")
    assert repair() == ({"torch-2.6.0", "triton-3.2.0"}, {"torch-2.5.1", "triton-3.1.0"})


def test_a_cuda_build_of_torch_keeps_its_index(install, publish, compiler, world):
    publish(compiler.extension(DROPPED), "1.0")
    world.torch("2.5.1", "3.1.0", [KEPT, DROPPED], "cu124")
    install(world.torch("2.6.0", "3.2.0", [KEPT], "cu124"), *TORCH[1:], "ext==1.0")
    world.connect(pytorch=None)
    assert "a change that passes: none was found" in check().json["unchecked"]
    world.connect()
    assert repair()[1] == {"torch-2.5.1+cu124", "triton-3.1.0"}


def test_a_wheel_for_another_torch_is_replaced_by_the_right_one(install, world):
    tag = f"cp3{sys.version_info.minor}"
    wrong = world.flash_attn("2.7.4.post1", "cu12torch2.5cxx11abiFALSE", DROPPED, python=tag)
    right = world.flash_attn("2.7.4.post1", "cu12torch2.6cxx11abiFALSE", python=tag)
    make_sdist(world.index.folder, "flash-attn", "2.7.4.post1")
    install(*TORCH, "einops", wrong)
    assert unquote(check().json["command"]).endswith(f"{right.name}'")
    repair()


def test_an_environment_with_pip_uses_it(install):
    install("app==1", "lib==1", "pip")
    assert "/bin/python' -m pip install --no-deps " in check().json["command"]


def test_what_envsmith_built_is_built_again(install):
    lock("--python", PYTHON, "--without", "flash-attn", "--with", "app").ok()
    in_process("build", "--into", "venv").ok()
    uv("pip", "uninstall", "-p", ".envsmith/venv", "lib")
    result = in_process("check", "--env", ".envsmith/venv")
    assert result.json["command"] is None
    assert result.first["fix"].endswith("run `envsmith build` again.")


def test_an_image_gets_a_line_for_its_dockerfile(install, tmp_path):
    install("app==1", "lib==1", "base==2", "added==1", "pip")
    found = (path for path in Path(ENV).glob("lib/**/*") if path.is_file())
    files = {f"usr/{path.relative_to(ENV)}": path.read_bytes() for path in found}
    managed = f"usr/lib/python3.{sys.version_info.minor}/EXTERNALLY-MANAGED"
    files |= {**SUITABLE, "usr/bin/python3": b"", managed: b""}
    image = make_base(tmp_path / "image", files, {"Env": ["PATH=/usr/bin"]})
    line = in_process("check", "--image", image).first["fix"].partition("Dockerfile: ")[2]
    flags = "--no-deps --no-cache-dir --break-system-packages"
    assert line.startswith(f"RUN /usr/bin/python3 -m pip install {flags} ")
    assert line.endswith(" lib==2")
