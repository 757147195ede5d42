"""Real registries, skopeo and cosign. The reports are written here, since no GPU is at hand."""

import json
import secrets
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import requests

from envsmith.model.lockfile import format_lock, read_lock
from envsmith.oci.image import INDEX_TYPES, MANIFEST_TYPE
from envsmith.oci.pushing import Pusher
from envsmith.oci.references import Reference
from envsmith.oci.referrers import attach, referrers
from envsmith.oci.remote_image import RemoteImage
from envsmith.sources.selection import select_sources
from envsmith.util.cache.store import Cache
from tests.support.commands import envsmith, in_process, program
from tests.support.gate import BASIC, PASSWORD
from tests.support.images import make_base
from tests.support.reports import report
from tests.support.servers import refusing_address
from tests.support.services import private_registry

pytestmark = pytest.mark.usefixtures("no_engine")
A100, H100 = ("NVIDIA A100-SXM4-80GB", "8.0"), ("NVIDIA H100 80GB HBM3", "9.0")


@pytest.fixture(autouse=True)
def _locked(index, tmp_path):
    base = make_base(tmp_path / "base")
    in_process("lock", "--gpu", "a100", "--gpu", "h100", "--cuda", "12.4", "--base", base).ok()


@pytest.fixture
def repository(registry):
    return f"{registry}/{secrets.token_hex(4)}"


def build(repository, *flags):
    return in_process("build", "--no-bytecode", "--push", repository, *flags).ok().json


def proved(repository, *flags):
    image = build(repository)
    both = [*report(image, A100), *report(image, H100)]
    return in_process("publish", f"{repository}:v1", *both, *flags).ok().json


def tags(repository):
    host, _, name = repository.partition("/")
    session = requests.Session()
    session.trust_env = False
    return session.get(f"http://{host}/v2/{name}/tags/list").json().get("tags") or []


def test_verify_shows_what_the_lock_ignores(repository):
    in_process("lock", "--ignore", "undefined-symbol:tqdm").ok()
    proved(repository)
    verified = in_process("verify", f"{repository}:v1").ok()
    assert verified.json["ignored"] == ["undefined-symbol:tqdm"]
    assert "errors-ignored" in verified.causes


def test_a_proved_image_is_tagged_and_other_tools_read_its_evidence(repository, skopeo):
    published = proved(repository)
    assert (published["level"], published["tags"]) == ("gpu", [f"{repository}:v1"])

    def copied(which):
        skopeo("copy", "--src-tls-verify=false", f"docker://{repository}{which}", "dir:copy")
        manifest = json.loads(Path("copy/manifest.json").read_bytes())
        return manifest, Path("copy", manifest["layers"][0]["digest"][7:]).read_bytes()

    assert copied(":v1")[0]["config"]["digest"] == published["image_id"]
    fallback = f"docker://{repository}:{published['digest'].replace(':', '-')}"
    listed = json.loads(skopeo("inspect", "--raw", "--tls-verify=false", fallback))["manifests"]
    lock, sbom, result, _ = (copied(f"@{entry['digest']}") for entry in listed)
    assert lock[1] == Path("pylock.toml").read_bytes()
    assert json.loads(sbom[1])["bomFormat"] == "CycloneDX"
    statement = json.loads(result[1])
    assert (
        result[0]["subject"]["digest"]
        == f"sha256:{statement['subject'][0]['digest']['sha256']}"
        == published["digest"]
    )
    assert statement["predicate"]["result"] == "PASSED"
    assert "finetune" in statement["predicate"]["passedTests"]
    assert list(statement["predicate"]["envsmith"]["skipped"]) == ["flash-attn"]


def test_verify_says_for_which_gpu_and_driver(repository):
    proved(repository)
    name = f"{repository}:v1"
    result = in_process("verify", name, "--gpu", "a30", "--driver", "535").ok()
    assert (result.json["proved"], result.json["signed"], result.json["sbom"]) == (
        True,
        False,
        True,
    )
    assert result.json["min_driver"].startswith("525")
    for flags, cause in (
        (("--gpu", "4090"), "gpu-unverified"),
        (("--gpu", "gh200"), "host-unsuitable"),
        (("--driver", "470"), "driver-too-old"),
    ):
        result = in_process("verify", name, *flags)
        assert (result.status, result.causes) == (1, [cause])
    assert (
        "passed on   NVIDIA A100-SXM4-80GB (8.0, driver 550.54.15)"
        in envsmith("verify", name).stdout
    )
    assert in_process("verify", f"{repository}:absent").status == 2


def test_what_does_not_prove_the_image_moves_no_tag(repository):
    other = build(repository, "--annotation", "a=b")
    image = build(repository)
    a100, h100 = report(image, A100), report(image, H100)
    failure = {
        "cause": "wrong-result",
        "severity": "error",
        "kind": "environment",
        "message": "m",
        "fix": "f",
    }
    cases = [
        ([], "report-missing"),
        (report(image), "gpu-unverified"),
        (a100, "gpu-off-target"),
        (a100 + report(image, ("NVIDIA A10G", "8.6")), "gpu-off-target"),
        # The model trains on the first GPU alone.
        (
            report(image, A100, gpus=[{"name": n, "capability": c} for n, c in (A100, H100)]),
            "gpu-off-target",
        ),
        (a100 + report(other, H100), "report-mismatch"),
        (a100 + report(image, H100, digest=other["digest"]), "report-mismatch"),
        (a100 + report(image, H100, image_id=None, digest=None), "report-mismatch"),
        (a100 + report(image, H100, lock_digest="sha256:0"), "report-mismatch"),
        (a100 + report(image, H100, skipped=["bitsandbytes"]), "check-skipped"),
        (["--allow-cpu", *report(image, checks=[])], "check-skipped"),
        (a100 + h100 + report(image, H100, findings=[failure]), "smoke-failed"),
        (
            a100
            + report(
                image,
                H100,
                findings=[failure | {"cause": "environment-drift", "severity": "warning"}],
            ),
            "smoke-failed",
        ),
    ]
    for flags, cause in cases:
        result = in_process("publish", f"{repository}:v1", *flags)
        assert (result.status, result.first["cause"]) == (1, cause)
    assert (
        in_process("publish", f"{repository}:v1@{other['digest']}", *a100, *h100).first["cause"]
        == "report-mismatch"
    )
    assert in_process("publish", f"{repository}:v1", "--report", "pylock.toml").status == 2
    Path("pylock.toml").write_text(
        format_lock(replace(read_lock(Path("pylock.toml")), degraded=True))
    )
    assert in_process("publish", f"{repository}:v1", *a100, *h100).causes == ["lock-degraded"]
    assert tags(repository) == []


def test_a_cpu_result_says_so_in_tag_and_evidence(repository):
    result = in_process(
        "publish", f"{repository}:v1", "--allow-cpu", *report(build(repository))
    ).ok()
    assert (result.json["level"], result.json["tags"]) == ("cpu", [f"{repository}:v1-cpu"])
    assert "v1" not in tags(repository)
    result = in_process("verify", f"{repository}:v1-cpu").ok()
    assert (result.json["level"], result.json["proved"], result.causes) == (
        "cpu",
        False,
        ["gpu-unverified"],
    )
    assert in_process("verify", f"{repository}:v1-cpu", "--gpu", "a100").status == 1


def test_an_image_that_was_built_elsewhere_is_pushed_first(repository):
    image = in_process("build", "--no-bytecode", "--oci", "layout", "--annotation", "a=b").ok().json
    result = in_process("publish", f"{repository}:v1", "--allow-cpu", *report(image)).ok()
    assert result.json["digest"] == image["digest"]


@pytest.mark.parametrize("moved", ["the list", "the documents"])
def test_evidence_that_is_moved_to_another_image_is_rejected(repository, moved):
    bare = f"{repository}@{build(repository, '--annotation', 'a=b')['digest']}"
    assert in_process("verify", bare).causes == ["evidence-missing"]
    digest = proved(repository)["digest"]
    image = RemoteImage.read(Reference.parse(bare), select_sources())
    pusher = Pusher(image.reference, Cache.default())
    if moved == "the list":
        index = pusher.repository.manifest(digest.replace(":", "-"))
        pusher.repository.put_manifest(image.digest.replace(":", "-"), index, INDEX_TYPES[0])
    for found in list(referrers(pusher.repository, digest)) if moved == "the documents" else ():
        attach(
            pusher,
            image.descriptor,
            found.artifact_type,
            "",
            pusher.repository.document(found.blob),
        )
    pusher.repository.put_manifest("v1", image.manifest, MANIFEST_TYPE)
    result = in_process("verify", f"{repository}:v1")
    assert (result.status, set(result.causes), result.json["level"]) == (
        1,
        {"evidence-mismatch"},
        None,
    )


def test_a_registry_with_tokens_and_the_referrers_api(gate, registry, log_in):
    log_in({"auths": {gate.address: {"auth": BASIC}}})
    gate.referrers = {}
    name = secrets.token_hex(4)
    image = build(f"{gate.address}/{name}")
    publish = ("publish", f"{gate.address}/{name}:v1", *report(image, A100), *report(image, H100))
    gate.upload_faults = ["expire", 429, 503, "expire", "hang up"]
    in_process(*publish).ok()
    assert tags(f"{registry}/{name}") == ["v1"]
    assert [path for method, path in gate.requests if method == "PUT"][-1].endswith("/manifests/v1")

    gate.requests.clear()
    in_process(*publish).ok()
    assert "PUT" not in dict(gate.requests)
    gate.requests.clear()
    assert in_process("verify", f"{gate.address}/{name}:v1").ok().json["proved"]
    fetched = [path for _, path in gate.requests if "/blobs/" in path]
    assert len(fetched) == 4  # The configuration, the lock and two results.


def test_a_publish_that_is_cut_off_leaves_no_tag(gate, registry, log_in):
    log_in({"auths": {gate.address: {"auth": BASIC}}})
    name = secrets.token_hex(4)
    publish = (
        "publish",
        f"{gate.address}/{name}:v1",
        "--allow-cpu",
        *report(build(f"{gate.address}/{name}")),
    )
    cuts = 0
    gate.upload_faults = [403]
    # Each try gets two more writes through.
    while in_process(*publish).status:
        assert "v1-cpu" not in tags(f"{registry}/{name}")
        cuts += 1
        gate.upload_faults = ["pass", "pass", 403]
    assert cuts > 3
    assert in_process("verify", f"{gate.address}/{name}:v1-cpu").ok().json["level"] == "cpu"


def test_a_private_ca_and_a_password(tmp_path, log_in, monkeypatch):
    for variable in ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE"):
        monkeypatch.delenv(variable, raising=False)
    with private_registry(tmp_path, tls=True) as (address, login):
        log_in(login)
        result = in_process("verify", f"{address}/image")
        assert (result.status, "SSL_CERT_FILE" in result.first["fix"]) == (3, True)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        proved(f"{address}/image")
        in_process("verify", f"{address}/image:v1", "--gpu", "h100").ok()
        log_in({})
        assert in_process("verify", f"{address}/image:v1").causes == ["image-unavailable"]
    for folder in ("data", "project", "cache"):
        for path in filter(Path.is_file, (tmp_path / folder).rglob("*")):
            assert not any(secret.encode() in path.read_bytes() for secret in (PASSWORD, BASIC)), (
                path
            )


@pytest.fixture
def cosign(monkeypatch):
    """With keys `ours` and `theirs`, and no way to Sigstore's services."""

    def run(*arguments):
        return subprocess.run([program("cosign"), *arguments], capture_output=True).returncode

    with refusing_address() as nowhere:
        for variable in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(variable, f"http://{nowhere}")
        monkeypatch.setenv("COSIGN_PASSWORD", "")
        for name in ("ours", "theirs"):
            assert run("generate-key-pair", "--output-key-prefix", name) == 0
        yield run


def test_cosign_signs_the_image_and_its_results(repository, cosign):
    def verify(*flags):
        result = in_process("verify", f"{repository}:v1", *flags)
        return result.status, result.json["signature"], result.causes

    published = proved(repository)
    assert verify("--key", "ours.pub") == (1, "none", ["evidence-unsigned"])
    offline = ("--use-signing-config=false", "--tlog-upload=false")
    assert cosign("sign", "--yes", "--key=ours.key", *offline, published["image"]) == 0
    assert verify("--key", "ours.pub") == (0, "image-only", ["evidence-unsigned"])
    assert verify("--key", "ours.pub", "--gpu", "a100")[0] == 1
    assert proved(repository, "--sign", "ours.key")["signed"]
    assert verify() == (0, "unchecked", [])
    assert verify("--key", "ours.pub") == (0, "verified", [])
    assert verify("--key", "theirs.pub") == (1, "invalid", ["signature-invalid"])

    # Someone without the key adds a result for another GPU.
    image = build(repository)
    in_process(
        "publish", f"{repository}:v1", "--allow-cpu", *report(image, ("NVIDIA L4", "8.9"))
    ).ok()
    assert verify("--gpu", "l4")[0] == 0
    assert verify("--gpu", "l4", "--key", "ours.pub") == (
        1,
        "verified",
        ["gpu-unverified", "evidence-unsigned"],
    )


def test_cosign_accepts_what_was_signed_and_a_failure_to_sign_moves_no_tag(repository, cosign):
    image = build(repository)
    result = in_process(
        "publish", f"{repository}:v1", "--allow-cpu", "--sign", "ours.pub", *report(image)
    )
    assert (result.status, result.causes) == (3, ["tool-failed"])
    assert "v1-cpu" not in tags(repository)
    proved(repository, "--sign", "ours.key")
    assert cosign("verify", "--key=ours.pub", "--insecure-ignore-tlog", f"{repository}:v1") == 0
    assert cosign("verify", "--key=theirs.pub", "--insecure-ignore-tlog", f"{repository}:v1") != 0
