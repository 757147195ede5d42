import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.commands import ROOT, uv


def test_the_wheel_carries_its_data_and_locks_outside_the_checkout(index, tmp_path):
    uv("build", "--wheel", "--no-build-isolation", "--python", sys.executable, "-o", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert (tmp_path / "site/envsmith/dockerfiles/base-packages.txt").exists()
    assert (tmp_path / "site/envsmith/output.schema.json").exists()

    code = (
        "from envsmith.util.bundled import *; print(bundled('matrices')); import envsmith.__main__"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "lock", "--gpu", "t4"],
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site/envsmith/matrices"))
    assert Path("pylock.toml").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, envsmith.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert {"click"} == {"click", "docker", "requests", "rich", "yaml"} & set(loaded.stdout.split())
