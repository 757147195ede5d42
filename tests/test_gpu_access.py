"""How GPUs are asked for. The engine is real; NVIDIA's hook and runtime are scripts."""

import json

import pytest

from envsmith.diagnose.messages import refused_gpus
from envsmith.oci.containers import running_container
from envsmith.oci.engine import Engine, Traits
from envsmith.oci.gpu_access import clearest, ways_to_gpus
from envsmith.target import Release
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
            with running_container(other, image, command, {}, {"network_mode": "none"}) as running:
                return b"".join(data for _, data in running.output()), running.gpu_refusal

        assert start() == (b"all\n", None)
        (tmp_path / "old").write_text(json.dumps({"level": "error", "msg": OLD_DRIVER}))
        devices, refusal = start()
        assert (devices, refused_gpus("", refusal).cause) == (b"void\n", "driver-too-old")
        assert not other.api.containers(all=True)


def test_an_engine_with_no_toolkit_is_not_blamed_on_the_driver():
    refusal = 'could not select device driver "" with capabilities: [[gpu]]'
    assert refused_gpus("no GPUs", refusal).cause == "gpu-not-visible"
    assert clearest([refusal, OLD_DRIVER]) == OLD_DRIVER


@pytest.mark.parametrize(("version", "drivers"), [((4, 9), []), ((5, 4), ["cdi"])])
def test_podman_is_asked_only_what_it_will_not_ignore(version, drivers):
    ways = ways_to_gpus(Traits(Release(*version), False, False, frozenset({"nvidia"})))
    assert [way.host_options["device_requests"][0].driver for way in ways] == drivers
