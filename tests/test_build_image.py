"""Images of stand-in packages, in a real engine and a real registry."""

import json
import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from envsmith.lockfile import read_lock
from tests.support.commands import COMMAND, envsmith, unavailable
from tests.support.wheels import make_wheel

TARGET = ("--gpu", "a100", "--cuda", "11.8")
TAG = "envsmith-test:tiny"


@pytest.fixture(scope="module")
def _shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _surroundings(index, base, engine, _shared_cache, monkeypatch):
    # Exporting the base takes seconds, so these tests share a cache.
    monkeypatch.setenv("ENVSMITH_CACHE", str(_shared_cache))
    yield
    if engine.find(TAG):
        assert not engine.api.containers(all=True, filters={"ancestor": TAG})
        engine.api.remove_image(TAG, force=True)


@pytest.fixture
def skopeo():
    if not shutil.which("skopeo"):
        unavailable("skopeo is not installed")
    return lambda *arguments: (
        subprocess.run(
            ["skopeo", "--insecure-policy", *arguments], check=True, stdout=subprocess.PIPE
        ).stdout
    )


def built(*lock_flags):
    envsmith("lock", *TARGET, *lock_flags).ok()
    return envsmith("build", "--tag", TAG, "--json").ok()


def test_an_image_is_built_on_the_homemade_base_when_the_default_cannot_be_had(engine):
    result = built()
    assert (result.json["into"], result.json["image"]) == ("image", TAG)
    assert engine.find(TAG) in (result.json["image_id"], result.json["digest"])
    assert result.causes == ["base-changed"]


def test_run_works_in_the_current_folder_as_the_caller():
    built()
    code = (
        "import os, sys, torch, deepspeed; open('made', 'w').write(sys.stdin.read());"
        "print(torch.__version__, os.getuid(), os.environ['HF_TOKEN'], os.environ.get('OTHER'));"
        "print('warned', file=sys.stderr); sys.exit(7)"
    )
    env = {"HF_TOKEN": "token", "OTHER": "private"}
    result = envsmith("run", "--", "python", "-c", code, stdin="piped", env=env)
    assert (result.status, result.stderr) == (7, "warned\n")
    assert result.stdout == f"2.0.1 {os.getuid()} token None\n"
    assert Path("made").read_text() == "piped"
    assert envsmith("run", "--", "no-such-command").status == 127


def test_run_passes_on_signals_and_a_terminal():
    built()
    command = [*COMMAND, "run", "--", "sh", "-c"]
    with subprocess.Popen(
        [*command, "echo up; exec sleep 600"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait(60) == 128 + signal.SIGTERM

    ours, theirs = pty.openpty()
    done = subprocess.run([*command, "test -t 0 -a -t 1"], stdin=theirs, stdout=theirs, timeout=60)
    os.close(ours), os.close(theirs)
    assert done.returncode == 0


def test_the_smoke_is_offline_read_only_and_not_root(index):
    witness = (
        "import os\n"
        "mounts = [line.split() for line in open('/proc/mounts')]\n"
        "root = next(m[3][:2] for m in mounts if m[1] == '/')\n"
        "routes = len(open('/proc/net/route').readlines()[1:])\n"
        "raise RuntimeError(f'uid {os.getuid()}, root {root}, {routes} routes')\n"
    )
    make_wheel(index.folder, "torch", "2.0.1", ["triton==2.0.0"], {"torch/__init__.py": witness})
    image_id = built().json["image_id"]
    result = envsmith("smoke", "--json")
    assert (result.status, result.json["image_id"]) == (1, image_id)
    assert "uid 65534, root ro, 0 routes" in result.checks["torch"]["reason"]

    digest = read_lock(Path("pylock.toml")).digest
    shutil.rmtree(".envsmith"), os.remove("pylock.toml")
    assert envsmith("smoke", "--image", TAG, "--json").json["lock_digest"] == digest


def test_a_base_in_the_engine_is_pinned_and_never_silently_swapped(base, engine):
    assert not built("--base", base).causes
    lock = Path("pylock.toml")
    lock.write_text(lock.read_text().replace(engine.find(base), "sha256:" + "0" * 64))
    result = envsmith("build", "--json")
    assert (result.status, result.causes) == (3, ["base-unavailable"])
    assert envsmith("build", "--base", base, "--tag", TAG, "--json").causes == ["base-changed"]


def test_a_base_with_another_python_is_refused_before_any_download(base, index):
    envsmith("lock", *TARGET, "--python", "3.10").ok()
    index.downloads.clear()
    result = envsmith("build", "--base", base, "--json")
    assert (result.status, result.causes, index.downloads) == (1, ["base-unsuitable"], [])


def test_with_no_base_to_be_had_the_error_says_how_to_make_one():
    envsmith("lock", *TARGET, "--python", "3.10").ok()
    result = envsmith("build", "--into", "image", "--json")
    assert (result.status, result.causes) == (3, ["base-unavailable"])
    assert "envsmith base" in result.first["fix"]


def test_a_base_in_a_registry_is_pinned_by_digest_and_pulled(base, engine, registry, skopeo):
    name = f"{registry}/envsmith-test/base"
    engine.api.tag(base, name, "1")
    engine.api.push(name, "1")
    engine.api.remove_image(f"{name}:1")
    digest = json.loads(skopeo("inspect", "--tls-verify=false", f"docker://{name}:1"))["Digest"]
    assert not built("--base", f"{name}:1").causes
    assert read_lock(Path("pylock.toml")).base.digest == digest


def test_the_digest_is_that_of_a_layout_which_other_tools_accept(base, registry, skopeo, engine):
    loaded = built("--base", base).json
    written = envsmith("build", "--oci", "layout", "--tag", TAG, "--json").ok().json
    assert (written["digest"], written["image_id"]) == (loaded["digest"], loaded["image_id"])

    name = f"{registry}/envsmith-test/tiny"
    skopeo(
        "copy",
        "--preserve-digests",
        "--dest-tls-verify=false",
        written["image"],
        f"docker://{name}",
    )
    engine.api.remove_image(TAG, force=True)
    assert engine.pull(name, written["digest"], "x86_64") in (
        written["image_id"],
        written["digest"],
    )
    engine.api.remove_image(f"{name}@{written['digest']}")


def test_a_layout_serves_as_a_base_with_no_engine(base, tmp_path):
    envsmith("lock", *TARGET, "--base", base).ok()
    first = envsmith("build", "--oci", "layout", "--tag", "x:first", "--json").ok().json["image"]
    env = {"DOCKER_HOST": f"unix://{tmp_path}/no.sock"}
    envsmith("lock", *TARGET, "--base", first, env=env).ok()
    envsmith("build", "--oci", "layout", "--tag", "x:second", env=env).ok()
    assert len(json.loads(Path("layout/index.json").read_text())["manifests"]) == 2
