"""Images of stand-in packages, in a real engine and a real registry."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from envsmith.model.lockfile import read_lock
from envsmith.oci.containers import read_file, running_container
from tests.support.commands import COMMAND, in_process, wait_until
from tests.support.forked import envsmith
from tests.support.images import docker_build
from tests.support.wheels import make_wheel

TARGET = ("--gpu", "a100", "--cuda", "11.8")
TAG = "envsmith-test:tiny"


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _surroundings(index, base, engine, shared_cache, knows_base, monkeypatch):
    monkeypatch.setenv("ENVSMITH_CACHE", str(shared_cache))
    knows_base()
    yield
    if engine.find(TAG):
        assert not engine.api.containers(all=True, filters={"ancestor": TAG})
        engine.api.remove_image(TAG, force=True)


def built(*lock_flags):
    envsmith("lock", *TARGET, *lock_flags).ok()
    return envsmith("build", "--tag", TAG, "--json").ok()


def test_an_image_is_built_on_the_homemade_base_when_the_default_cannot_be_had(engine):
    result = built()
    assert (result.json["into"], result.json["image"]) == ("image", TAG)
    assert engine.find(TAG) == result.json["image_id"] or engine.traits.has_containerd_store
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
    result = envsmith("run", "--", "sh", "-c", "echo Found no NVIDIA driver; exit 4")
    assert (result.status, "[gpu-not-visible]" in result.stderr) == (4, True)


def test_run_gives_the_job_the_hosts_private_ca(tmp_path_factory):
    built()
    bundle = tmp_path_factory.mktemp("certificates") / "ca.pem"
    bundle.write_text("our CA")
    command = ("run", "--", "sh", "-c", 'cat "$CURL_CA_BUNDLE"')
    assert envsmith(*command, env={"CURL_CA_BUNDLE": str(bundle)}).ok().stdout == "our CA"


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

    assert envsmith("smoke", "--image", TAG, "--json").json["image_id"] == image_id

    digest = read_lock(Path("pylock.toml")).digest
    shutil.rmtree(".envsmith"), os.remove("pylock.toml")
    assert envsmith("smoke", "--image", TAG, "--json").json["lock_digest"] == digest


def test_a_container_is_swept_once_its_maker_is_dead(base, engine):
    code = (
        "import sys; from envsmith.oci import containers, engine\n"
        "docker = engine.Engine.connect()\n"
        f"with containers.temporary_container(docker, {base!r}, entrypoint=['none']) as id_:\n"
        "    print(id_, flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as maker:
        its = {"id": maker.stdout.readline().decode().strip()}
        read_file(engine, base, "/etc/passwd")
        assert engine.api.containers(all=True, filters=its)
        maker.kill()
    read_file(engine, base, "/etc/passwd")
    wait_until(lambda: not engine.api.containers(all=True, filters=its))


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


@pytest.mark.long
def test_a_base_in_a_registry_is_pinned_by_digest_and_pulled(base, engine, registry, skopeo):
    name = f"{registry}/envsmith-test/base"
    engine.api.tag(base, name, "1")
    engine.api.push(name, "1")
    engine.api.remove_image(f"{name}:1")
    digest = json.loads(skopeo("inspect", "--tls-verify=false", f"docker://{name}:1"))["Digest"]
    assert not built("--base", f"{name}:1").causes
    (runnable,) = engine.api.images("envsmith-base:sha256-*", quiet=True)
    engine.api.remove_image(
        next(t for t in engine.api.inspect_image(runnable)["RepoTags"] if "sha256" in t)
    )
    assert read_lock(Path("pylock.toml")).base.digest == digest


@pytest.mark.long
def test_a_base_that_the_engine_pulled_can_be_pulled_elsewhere(base, engine, registry):
    name = f"{registry}/envsmith-test/pulled"
    engine.api.tag(base, name, "1")
    try:
        engine.api.push(name, "1")
        engine.api.pull(name, "1")
        envsmith("lock", *TARGET, "--base", f"{name}:1").ok()
    finally:
        engine.api.remove_image(f"{name}:1")
    assert read_lock(Path("pylock.toml")).base.location == "registry"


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
    engine.api.pull(name, written["digest"])
    assert engine.find(f"{name}@{written['digest']}") in (written["image_id"], written["digest"])
    engine.api.remove_image(f"{name}@{written['digest']}")


def in_container(engine, *command, user="0", **host_options):
    host_options = {"network_mode": "none", **host_options}
    with running_container(
        engine, TAG, command, {"user": user}, host_options, with_gpus=False
    ) as container:
        output = b"".join(data for _, data in container.output()).decode()
        assert container.wait() == 0, output
    return output


def test_bytecode_is_used_and_is_the_same_from_an_empty_cache(base, index, engine, shared_cache):
    modules = {
        f"peft/m{n}.py": f"def f(x):\n    return x in {{None, 'a', 'b{n}', 3}}\n" * 2000
        for n in range(30)
    }
    files = {
        "peft/__init__.py": "",
        "peft/broken.py": "print 'old'",
        "peft/tests/test_it.py": "",
        "peft/deep.py": "if 0: pass\n" + "elif 0: pass\n" * 9000,
        **modules,
    }
    make_wheel(index.folder, "peft", "0.22.0", files=files)
    first = built("--base", base).json
    log = in_container(engine, "python", "-vc", "import peft.m7, torch", read_only=True)
    assert all(
        f"{name}.cpython-311.pyc matches" in log for name in ("m7", "torch/__pycache__/__init__")
    )
    assert "test_it" not in in_container(engine, "find", "/opt/envsmith", "-name", "*.pyc")

    for section in ("bytecode", "built"):
        shutil.rmtree(shared_cache / section)
    again = envsmith("build", "--oci", "layout", "--json", env={"PYTHONHASHSEED": "5"}).ok()
    assert again.json["digest"] == first["digest"]


def test_only_the_layers_that_the_engine_lacks_are_sent(base, index, engine, monkeypatch):
    if not engine.takes_partial_archives():
        pytest.skip("this engine wants whole images")
    monkeypatch.setattr("envsmith.oci.loading._PART_SIZE", 20_000)
    in_process("lock", *TARGET, "--base", base).ok()
    with monkeypatch.context() as as_if_killed:
        as_if_killed.setattr("envsmith.oci.engine.Engine.discard", lambda *_: None)
        first = in_process("build", "--tag", TAG, "--no-bytecode").ok().json
    assert first["layers_sent"] == first["layers"] - 1
    assert engine.layer_chains(only_temporary=True)
    assert in_process("build", "--tag", TAG, "--no-bytecode").json["layers_sent"] == 0
    assert not engine.layer_chains(only_temporary=True)

    in_process("lock", *TARGET, "--base", base, "--with", "tqdm==1.0").ok()
    second = in_process("build", "--tag", TAG, "--no-bytecode").ok().json
    engine.discard(first["image_id"])
    assert second["layers_sent"] == 1
    assert in_container(engine, "python", "-c", "import tqdm; print(tqdm.__version__)") == "1.0\n"


def test_an_engine_that_lost_a_layer_gets_the_whole_image(base, engine, monkeypatch):
    in_process("lock", *TARGET, "--base", base).ok()
    monkeypatch.setattr("envsmith.oci.loading._PART_SIZE", 1)
    monkeypatch.setattr("envsmith.oci.loading._held", lambda layers, chains: len(layers) - 1)
    result = in_process("build", "--tag", TAG, "--no-bytecode").ok().json
    assert result["layers_sent"] == result["layers"]


def test_caches_can_be_written_read_only_as_a_stranger(base, engine):
    built("--base", base)
    code = (
        "import getpass, os, tempfile\n"
        "for name in 'TRITON_CACHE_DIR', 'TORCH_EXTENSIONS_DIR', 'XDG_CACHE_HOME':\n"
        "    os.makedirs(os.environ[name], exist_ok=True)\n"
        "print(getpass.getuser(), tempfile.gettempdir())"
    )
    output = in_container(engine, "python", "-c", code, user="4321", read_only=True)
    assert output == "user4321 /var/cache/envsmith/envsmith-4321\n"
    script = "python -c 'import os, sys; print(sys.prefix, os.environ.get(\"TRITON_CACHE_DIR\"))'"
    assert in_container(engine, "bash", "-lc", script) == "/opt/envsmith None\n"


@pytest.mark.long
def test_the_exported_dockerfile_builds_and_checks_hashes(base, index, engine):
    envsmith("lock", *TARGET, "--base", base).ok()
    text = envsmith("export", "dockerfile").ok().stdout
    assert docker_build(engine, text, TAG, index.url) is None
    result = envsmith("smoke", "--image", TAG, "--json")
    assert result.json["lock_digest"] == read_lock(Path("pylock.toml")).digest
    assert result.checks["packages"]["status"] == "passed"
    code = "import deepspeed; print(*deepspeed.built_with)"
    assert in_container(engine, "python", "-c", code) == "84.2.1 cuda\n"

    make_wheel(index.folder, "torch", "2.0.1", files={"torch/__init__.py": "swapped"})
    assert "DO NOT MATCH THE HASHES" in docker_build(engine, text, TAG, f"{index.url}/")
