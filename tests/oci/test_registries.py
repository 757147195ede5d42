"""Reading a base from a real registry and pushing to it, with no engine."""

import json
import os
import secrets

import pytest

from tests.support.commands import in_process
from tests.support.gate import BASIC, IDENTITY_TOKEN, PASSWORD, USER, Gate
from tests.support.images import make_base
from tests.support.servers import refusing_address
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("no_engine")
TARGET = ("--gpu", "a100", "--cuda", "11.8")


@pytest.fixture
def home(gate, registry, index, log_in, skopeo, tmp_path):
    """A namespace behind the gate, whose multi-platform base the lock names."""
    name = secrets.token_hex(4)
    copy = ("copy", "--all", "--dest-tls-verify=false", make_base(tmp_path / "base"))
    skopeo(*copy, f"docker://{registry}/{name}/base")
    log_in({"auths": {gate.address: {"auth": BASIC}}})
    in_process("lock", *TARGET, "--base", f"{gate.address}/{name}/base").ok()
    return f"{gate.address}/{name}"


def push(repository, *flags):
    return in_process("build", "--no-bytecode", "--push", repository, *flags)


def test_a_push_is_by_digest_and_sends_only_what_is_lacking(home, gate, registry, index, skopeo):
    first = push(f"{home}/one", "--oci", "layout").ok().json
    assert first["image"] == f"{home}/one@{first['digest']}"
    assert first["layers_sent"] == first["layers"]
    # The base's layer is mounted, and the configuration is one more upload.
    assert len(gate.uploads) == first["layers"]
    direct = f"docker://{first['image'].replace(gate.address, registry)}"
    skopeo("copy", "--src-tls-verify=false", direct, "dir:pulled")
    assert [p for method, p in gate.requests if method == "PUT" and "/manifests/" in p] == [
        f"/v2/{home.partition('/')[2]}/one/manifests/{first['digest']}"
    ]

    gate.requests.clear()
    assert push(f"{home}/two").ok().json["digest"] == first["digest"]
    assert gate.uploads == []

    make_wheel(index.folder, "tqdm", "2.0")
    in_process("lock", "--upgrade-package", "tqdm").ok()
    assert push(f"{home}/two").ok().json["layers_sent"] == 2


def test_a_cached_base_needs_no_registry_and_a_damaged_one_is_pulled_again(home, gate, tmp_path):
    build = ("build", "--no-bytecode", "--oci")
    digest = in_process(*build, "first").ok().json["digest"]
    gate.requests.clear()
    assert (in_process(*build, "second").json["digest"], gate.requests) == (digest, [])
    for blob in (tmp_path / "cache/blobs").iterdir():
        blob.write_bytes(b"damaged")
    assert in_process(*build, "third").ok().json["digest"] == digest


def test_a_push_outlasts_expired_tokens_and_a_stumbling_registry(home, gate):
    gate.upload_faults = ["expire", 503, "hang up", "expire"]
    push(f"{home}/image").ok()
    assert not gate.upload_faults


def test_basic_logins_identity_tokens_and_helpers(home, gate, log_in, tmp_path, monkeypatch):
    log_in({"auths": {gate.address: {"identitytoken": IDENTITY_TOKEN}}})
    push(f"{home}/identity").ok()

    helper = tmp_path / "docker-credential-test"
    helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    log_in({"credHelpers": {gate.address: "test"}})
    gate.scheme = "Basic"
    push(f"{home}/helper").ok()

    helper.unlink()
    result = push(f"{home}/helper")
    assert "docker-credential-test" in result.first["evidence"][0]


def test_a_refused_or_unreachable_registry_is_reported_before_any_download(home, index, log_in):
    log_in({})
    index.downloads.clear()
    result = push(f"{home}/image")
    assert (result.status, result.causes) == (3, ["push-failed"])
    assert "docker login" in result.first["fix"]
    with refusing_address() as nowhere:
        assert push(f"{nowhere}/image").causes == ["source-unreachable"]
    assert index.downloads == []


def test_a_tag_without_an_engine_is_said_to_be_unused(home):
    assert push(f"{home}/image", "--tag", "mine:1").ok().causes == ["engine-unavailable"]


def test_a_server_that_the_registry_redirects_to_never_gets_the_login(home, gate, registry):
    with Gate(registry) as storage:
        gate.redirect = f"http://{storage.address}"
        assert push(f"{home}/image").causes == ["push-failed"]
    assert not storage.tokens
