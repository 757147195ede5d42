"""Pinning the default base, against a stand-in for Docker Hub's token flow."""

import hashlib
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from envsmith.model.lockfile import read_lock
from envsmith.sources import http
from tests.support.commands import envsmith, in_process
from tests.support.gate import BASIC
from tests.support.servers import Server, refusing_address

MANIFEST = b'{"schemaVersion": 2}'
DIGEST = f"sha256:{hashlib.sha256(MANIFEST).hexdigest()}"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = 404, b""
        if self.server.statuses:
            status = self.server.statuses.pop(0)
        elif self.path == "/token?service=hub&scope=repository%3Alibrary%2Fpython%3Apull":
            # Every login has expired.
            status = 401 if "Authorization" in self.headers else 200
            body = b'{"token": "granted"}'
        elif self.headers.get("Authorization") != "Bearer granted":
            status = 401
        elif self.path == "/v2/library/python/manifests/3.11-bookworm":
            status, body = 200, MANIFEST
            self.server.pulls += self.command == "GET"
        self.send_response(status)
        realm = f"http://{self.server.address}/token"
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="hub"')
        if body == MANIFEST and self.server.states_digests:
            self.send_header("Docker-Content-Digest", DIGEST)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with Server(Hub) as server:
        server.statuses, server.pulls, server.states_digests = [], 0, True
        yield server


@pytest.fixture
def lock(index, no_engine, log_in, monkeypatch):
    monkeypatch.setattr(http, "_PAUSES_BETWEEN_TRIES", (0.01, 0.02, 0.03))

    def run(address, *flags):
        sources = f"pypi={index.url},dockerhub=http://{address}"
        return in_process("lock", "--gpu", "t4", "--source", sources, *flags)

    return run


def pinned():
    return read_lock(Path("pylock.toml")).base.digest


def test_an_unreachable_registry_degrades_a_new_lock_and_never_an_existing_pin(lock, hub):
    with refusing_address() as nowhere:
        result = lock(nowhere).ok()
        assert (result.json["degraded"], result.causes[0]) == (True, "source-unreachable")

        hub.statuses = [503]
        assert not lock(hub.address).ok().json["degraded"]
        assert pinned() == DIGEST

        assert not lock(nowhere).ok().json["degraded"]
        assert pinned()


@pytest.mark.parametrize("flags", [(), ("--base", "python:3.11-bookworm")])
@pytest.mark.parametrize("status", [429, 503, 403])
def test_a_registry_that_answers_with_an_error_degrades_the_lock(lock, hub, status, flags):
    hub.statuses = [status] * 10
    result = lock(hub.address, *flags).ok()
    assert (result.json["degraded"], result.causes[0], pinned()) == (
        True,
        "source-unreachable",
        None,
    )
    assert f"answered {status}" in result.first["message"]
    assert ("limit" in result.first["fix"]) == (status == 429)


def test_a_misspelt_base_stops_the_lock(lock, hub):
    result = lock(hub.address, "--base", "python:3.11-bookwrom")
    assert (result.status, result.causes) == (3, ["base-unavailable"])
    assert not Path("pylock.toml").exists()


@pytest.mark.parametrize(("states_digests", "pulls"), [(True, 0), (False, 1)])
def test_pinning_spends_no_pull_if_the_registry_states_the_digest(lock, hub, states_digests, pulls):
    hub.states_digests = states_digests
    lock(hub.address).ok()
    assert (pinned(), hub.pulls) == (DIGEST, pulls)


def test_an_expired_login_does_not_hide_a_public_base(lock, hub, log_in):
    log_in({"auths": {hub.address: {"auth": BASIC}}})
    assert (lock(hub.address).ok().json["degraded"], pinned()) == (False, DIGEST)


def test_leaving_the_registry_out_is_not_degradation(index):
    result = envsmith("lock", "--gpu", "t4", "--json").ok()
    assert (result.json["degraded"], pinned()) == (False, None)
    assert "base-unpinned" in result.causes
