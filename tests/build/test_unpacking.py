"""How wheels become a virtual environment, and what environments share."""

import os
import shutil
import subprocess
import zipfile
from functools import partial
from pathlib import Path

import pytest

from tests.support.commands import COMMAND, PYTHON, uv
from tests.support.forked import envsmith
from tests.support.wheels import make_wheel

TARGET = ("--gpu", "h100", "--cuda", "12.8", "--python", PYTHON)
VENV = Path(".envsmith/venv")
LIBRARY = os.urandom(2 << 20)

pytestmark = pytest.mark.usefixtures("no_engine")


def build(*packages, name="pylock.toml"):
    envsmith("lock", *TARGET, "-o", name, *(f"--with={package}" for package in packages)).ok()
    return envsmith("build", name, "--json")


def installed(path, venv=VENV):
    return venv / f"lib/python{PYTHON}/site-packages" / path


def test_the_files_are_those_that_uv_installs_and_scripts_work_once_moved(index):
    files = {
        "tool/__init__.py": "def main(): print('ran')",
        "tool/helper.sh": "#!/bin/sh\n",
        "tool-1.0.data/scripts/old-style": "#!python\nimport tool; tool.main()",
        "tool-1.0.data/data/share/tool.txt": "data",
        "tool-1.0.data/headers/tool.h": "header",
        "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main",
    }
    wheel = make_wheel(index.folder, "tool", "1.0", files=files)
    build("tool").ok()
    uv("venv", "--python", VENV / "bin/python", "theirs")
    uv("pip", "install", "--no-cache", "--python", "theirs/bin/python", wheel)

    def modes(venv):
        paths = (path for path in venv.rglob("*") if "/tool" in str(path) or "old" in path.name)
        own = (path for path in paths if path.is_file() and "dist-info" not in str(path))
        return {path.relative_to(venv): os.access(path, os.X_OK) for path in own}

    assert modes(VENV) == modes(Path("theirs"))
    moved = Path(shutil.move(VENV, "a new place"))
    for script in ("tool", "old-style"):
        assert subprocess.check_output([moved / "bin" / script], text=True) == "ran\n"


def test_libraries_are_shared_but_one_that_was_written_to_is_not(index):
    files = {"big/data.bin": LIBRARY, "big/libbig.so.1": LIBRARY}
    make_wheel(index.folder, "big", "1.0", files=files)
    build("big").ok()
    build("big", name="pylock.b.toml").ok()
    other = Path(".envsmith/venv-b")
    shared = [installed(path).samefile(installed(path, other)) for path in files]
    assert shared == [False, True]

    with installed("big/libbig.so.1").open("r+b") as library:
        library.write(b"patched")
    build("big").ok()
    assert installed("big/libbig.so.1").read_bytes() == LIBRARY


@pytest.mark.parametrize("tidy", [build, partial(envsmith, "cache", "prune")])
def test_the_cache_lets_go_of_libraries_that_no_environment_has(index, tmp_path, tidy):
    make_wheel(index.folder, "big", "1.0", files={"big/libbig.so": LIBRARY})
    build("big").ok()
    envsmith("cache", "prune").ok()
    assert len(list(tmp_path.glob("cache/unpacked/*"))) == 1
    shutil.rmtree(VENV)
    tidy().ok()
    assert not list(tmp_path.glob("cache/unpacked/*"))


def test_of_two_wheels_with_one_file_the_later_wins_whichever_is_unpacked_first(index):
    slow = {f"slow/{number}.txt": "" for number in range(2000)}
    for first, last in ((slow, {}), ({}, slow)):
        version = str(1 + bool(last))
        make_wheel(index.folder, "aaa", version, files={**first, "both.txt": "aaa"})
        make_wheel(index.folder, "zzz", version, files={**last, "both.txt": "zzz"})
        build(f"aaa=={version}", f"zzz=={version}").ok()
        assert installed("both.txt").read_text() == "zzz"


def test_a_library_is_not_shared_across_umasks(index):
    make_wheel(index.folder, "big", "1.0", files={"big/libbig.so": LIBRARY})
    for umask, name in ((0o077, "pylock.private.toml"), (0o022, "pylock.toml")):
        envsmith("lock", *TARGET, "-o", name, "--with=big").ok()
        subprocess.run([*COMMAND, "build", name], umask=umask, check=True)
    assert installed("big/libbig.so").stat().st_mode & 0o777 == 0o644


def test_a_wheel_cannot_replace_python(index):
    make_wheel(index.folder, "sly", "1.0", files={"sly-1.0.data/scripts/python": "#!/bin/sh"})
    assert build("sly").causes == ["bad-wheel"]


def test_a_wheel_with_an_odd_record_is_installed(index):
    with zipfile.ZipFile(index.folder / "odd-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("odd.py", "")
        wheel.writestr(
            "odd-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: odd\nVersion: 1.0"
        )
        wheel.writestr("odd-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("odd-1.0.dist-info/RECORD", "odd.py,no-algorithm,0\r\r\nalone\n")
    build("odd").ok()
    assert installed("odd.py").exists()


def test_a_path_that_is_both_a_file_and_a_folder_is_refused(index):
    make_wheel(index.folder, "aaa", "1.0", files={"both": ""})
    make_wheel(index.folder, "zzz", "1.0", files={"both/inner.txt": ""})
    result = build("aaa", "zzz")
    assert (result.status, result.causes, VENV.exists()) == (1, ["bad-wheel"], False)
