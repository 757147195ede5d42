"""How GPUs are asked for. The engine is real; NVIDIA's hook and runtime are scripts."""

import json
import os
import stat

import pytest

from envsmith.model.error_causes import refused_gpus
from envsmith.model.target import Release
from envsmith.oci import gpu_access
from envsmith.oci.containers import running_container
from envsmith.oci.engine import Engine, EngineTraits
from envsmith.oci.gpu_access import clearest_refusal, ways_to_gpus
from envsmith.run import container as running
from envsmith.smoke import launch
from envsmith.smoke.backends.local import DockerRunner
from tests.support.commands import unavailable
from tests.support.services import own_engine

OLD_DRIVER = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0"
HOOK = "#!/bin/sh\necho invoking the hook directly is not supported >&2\nexit 1\n"
# While the file `old` exists, it refuses every container that asks for GPUs, with that text.
RUNTIME = """#!/bin/sh
case " $* " in *" create "*)
    bundle=$(echo "$*" | sed 's/.*--bundle \\([^ ]*\\).*/\\1/')
    if [ -e "${0%/*}/old" ] && ! grep -q NVIDIA_VISIBLE_DEVICES=void "$bundle/config.json"; then
        cp "${0%/*}/old" "$bundle/log.json"
        exit 1
    fi
esac
exec runc "$@"
"""


@pytest.mark.long
def test_the_runtime_is_tried_last_and_a_refusal_still_leaves_a_container(engine, base, tmp_path):
    for name, text in {"nvidia-container-runtime-hook": HOOK, "runtime": RUNTIME}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    flags = (f"--add-runtime=nvidia={tmp_path}/runtime", "--default-runtime=nvidia")
    with own_engine(tmp_path, *flags) as host:
        other = Engine.connect(host)
        image = other.load(engine.api.get_image(engine.find(base)))

        def start():
            command = ["printenv", "NVIDIA_VISIBLE_DEVICES"]
            with running_container(other, image, command, {}, {"network_mode": "none"}) as started:
                return b"".join(data for _, data in started.output()), started.gpu_refusal

        assert start() == (b"all\n", None)
        (tmp_path / "old").write_text(json.dumps({"level": "error", "msg": OLD_DRIVER}))
        devices, refusal = start()
        assert (devices, refused_gpus("", refusal).cause) == (b"void\n", "driver-too-old")
        assert not other.api.containers(all=True)


def test_an_engine_with_no_toolkit_is_not_blamed_on_the_driver():
    refusal = 'could not select device driver "" with capabilities: [[gpu]]'
    assert refused_gpus("no GPUs", refusal).cause == "gpu-not-visible"
    assert clearest_refusal([refusal, OLD_DRIVER]) == OLD_DRIVER


@pytest.mark.parametrize(("version", "drivers"), [((4, 9), []), ((5, 4), ["cdi"])])
def test_podman_is_asked_only_what_it_will_not_ignore(version, drivers):
    ways = ways_to_gpus(EngineTraits(Release(*version), False, False, frozenset({"nvidia"})))
    assert [way.host_options["device_requests"][0].driver for way in ways] == drivers


@pytest.fixture(params=["smoke", "run"])
def printed_inside(request, engine, base, monkeypatch, project):
    """What Python code prints in the container that the command starts."""

    def in_smoke(code):
        monkeypatch.setattr(launch, "probe_arguments", lambda _: ["-c", code])
        with DockerRunner(engine, base).start(None) as probe:
            return b"".join(probe.lines).decode()

    def in_run(code):
        (project / ".envsmith").mkdir(exist_ok=True)
        monkeypatch.setattr(running, "require_image", lambda _: (engine, engine.find(base)))
        with running.job_container(None, ["python3", "-c", code], tty=False) as container:
            return b"".join(data for _, data in container.output()).decode().strip()

    return in_smoke if request.param == "smoke" else in_run


def test_the_smoke_and_a_job_get_the_same_gpu_settings(printed_inside, monkeypatch):
    settings = {
        "CUDA_VISIBLE_DEVICES": "2,3",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_LAUNCH_BLOCKING": "1",
        "NCCL_P2P_DISABLE": "1",
        "NCCL_IB_DISABLE": "1",
        "NCCL_CUMEM_HOST_ENABLE": "1",
    }
    for name, value in {**settings, "CUDA_HOME": "/on/the/host"}.items():
        monkeypatch.setenv(name, value)
    seen = json.loads(printed_inside("import json, os; print(json.dumps(dict(os.environ)))"))
    assert {name: seen.get(name) for name in settings} == settings
    assert "CUDA_HOME" not in seen


@pytest.fixture
def closed_nodes(tmp_path, monkeypatch):
    """Copies of /dev/null, of which only those in group 4242 are GPUs closed to others."""
    if os.geteuid():
        unavailable("making device nodes needs root")
    nodes = {"nvidiactl": (0o660, 4242), "nvidia-uvm": (0o666, 4343), "sda": (0o660, 4444)}
    for name, (mode, group) in nodes.items():
        os.mknod(tmp_path / name, stat.S_IFCHR, os.stat(os.devnull).st_rdev)
        os.chown(tmp_path / name, 0, group)
        os.chmod(tmp_path / name, mode)
    (tmp_path / "nvidia-caps").mkdir()
    monkeypatch.setattr(gpu_access, "_DEVICES", tmp_path)


def test_a_container_joins_the_group_that_alone_may_open_the_gpus(printed_inside, closed_nodes):
    assert printed_inside("import os; print(*set(os.getgroups()) - {os.getgid()})") == "4242"


def test_a_rootless_engine_is_asked_for_no_group_of_the_host(closed_nodes):
    assert gpu_access.gpu_groups(EngineTraits(None, False, True, frozenset())) == []
