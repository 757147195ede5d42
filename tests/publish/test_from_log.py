"""A log proves an image only if the probe ran in that very image, on a real engine."""

import secrets
from pathlib import Path

import pytest

from envsmith.smoke.planning import shipped_checks
from envsmith.smoke.probe import log_lines
from tests.support.commands import envsmith, in_process


@pytest.fixture
def repository(index, registry, knows_base, base):
    in_process("lock", "--gpu", "a100", "--base", base).ok()
    in_process("export", "probe", "-o", "probe.py").ok()
    return f"{registry}/{secrets.token_hex(4)}"


@pytest.fixture
def report_from(engine):
    """Runs the probe in the image. Its torch is a stand-in, so the outcomes are replaced."""
    images = []

    def run(before="true"):
        images.append(in_process("build", "--no-bytecode", "--into", "image").ok().json["image"])
        mount = engine.api.create_host_config(
            binds=[f"{Path('probe.py').absolute()}:/probe.py:ro"], network_mode="none"
        )
        command = ["sh", "-c", f"cd $VIRTUAL_ENV/lib/*/site-packages; {before}; python /probe.py"]
        container = engine.api.create_container(images[-1], command, host_config=mount)
        engine.api.start(container)
        engine.api.wait(container)
        results = log_lines.decode(engine.api.logs(container).decode())
        engine.api.remove_container(container, v=True)
        results["events"] = [
            {
                "check": check.name,
                "seconds": 1,
                "outcome": {
                    "status": "skipped" if check.name == "driver" else "passed",
                    "reason": "",
                    "problems": [],
                    "facts": {},
                },
            }
            for check in shipped_checks()
        ]
        Path("probe.log").write_text("\n".join(log_lines.encode(results)))
        return in_process("smoke", "--from-log", "probe.log", "--report", "report.json").ok()

    yield run
    for image in set(images):
        engine.api.remove_image(image, force=True)


def publish(repository, *build_flags):
    digest = in_process("build", "--no-bytecode", "--push", repository, *build_flags).json["digest"]
    name = f"{repository}:v1@{digest}"
    return in_process("publish", name, "--report", "report.json", "--allow-cpu")


def test_the_log_of_that_image_is_taken_and_the_evidence_says_so(repository, report_from):
    assert report_from().causes == ["gpu-unverified"]
    refused = publish(repository, "--annotation", "team=another")
    assert (refused.status, refused.causes) == (1, ["report-mismatch"])
    assert "ran in another image" in refused.first["message"]

    [tag] = publish(repository).ok().json["tags"]
    assert [report["from_log"] for report in in_process("verify", tag).ok().json["reports"]] == [
        True
    ]
    assert "according to a log" in envsmith("verify", tag).stdout


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("touch peft-*/WHEEL", "WHEEL was added or changed"),
        ("rm peft-*/WHEEL", "WHEEL was removed"),
        ("touch more.py", "more.py was added or changed"),
        ("echo >> /var/lib/dpkg/status", "system packages were installed or removed"),
        ("export PYTHONPATH=/src", "PYTHONPATH is not as the image sets it"),
    ],
)
def test_the_log_of_a_changed_container_is_refused(repository, report_from, change, said):
    drift = report_from(change).first
    assert (drift["cause"], drift["message"].endswith(said)) == ("environment-drift", True)
    assert publish(repository).status == 1
