"""Networks, disks and terminals that are less kind than the tests' usual ones."""

import os
import pty
import re
import shlex
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import click
import pytest

from envsmith.cli.main import envsmith as command_group
from tests.support.commands import COMMAND, PYTHON, ROOT, envsmith, in_process
from tests.support.servers import Server
from tests.support.services import make_certificate

pytestmark = pytest.mark.usefixtures("no_engine")
LOCK = ("lock", "--gpu", "h100", "--cuda", "12.8", "--python", PYTHON)


def test_an_index_that_only_a_proxy_can_reach(index, monkeypatch):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            url = self.path.replace("index.invalid", index.address)
            try:
                answer = build_opener(ProxyHandler({})).open(
                    Request(url, headers=dict(self.headers))
                )
            except OSError as refusal:
                answer = refusal
            with answer:
                self.send_response(answer.status)
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.read())

        def do_HEAD(self):
            self.send_error(405)

        def log_message(self, *arguments):
            pass

    with Server(Proxy) as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, f"http://{proxy.address}")
        monkeypatch.setenv("ENVSMITH_SOURCES", "pypi=http://index.invalid/simple")
        in_process(*LOCK).ok()
        in_process("build").ok()
    assert index.downloads


def test_an_index_with_a_private_ca(index, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    key, certificate, authority = make_certificate(Path())
    context.load_cert_chain(certificate, key)
    accept = index.get_request

    def over_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    monkeypatch.setattr(index, "get_request", over_tls)
    monkeypatch.setenv("ENVSMITH_SOURCES", f"pypi=https://{index.address}/simple")
    for name in ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    result = in_process(*LOCK)
    assert (result.status, result.causes) == (3, ["source-unreachable"])
    assert "SSL_CERT_FILE" in result.first["fix"]
    monkeypatch.setenv("PIP_CERT", "absent.pem")
    assert "PIP_CERT names absent.pem" in in_process(*LOCK).first["message"]
    monkeypatch.setenv("PIP_CERT", str(authority))  # A relative path.
    in_process(*LOCK).ok()
    in_process("build").ok()


def test_a_home_that_cannot_be_written(index):
    Path("home").write_text("a file, under which not even root can write")
    variables = {"HOME": os.path.abspath("home"), "ENVSMITH_CACHE": "", "XDG_CACHE_HOME": ""}
    result = envsmith(*LOCK, "--json", env=variables)
    assert (result.status, result.causes) == (3, ["disk-error"])
    assert "ENVSMITH_CACHE" in result.first["fix"]
    envsmith(*LOCK, env=variables | {"ENVSMITH_CACHE": "cache"}).ok()
    envsmith("explain", "-", env=variables).ok()


def test_eight_commands_share_a_cache_which_then_serves_with_no_network(index):
    def lock_and_build(number):
        Path(str(number)).mkdir()
        envsmith(*LOCK, cwd=str(number)).ok()
        if number % 2:
            envsmith("build", cwd=str(number)).ok()
        return Path(f"{number}/pylock.toml").read_text()

    with ThreadPoolExecutor(8) as pool:
        [lock] = set(pool.map(lock_and_build, range(8)))
    index.__exit__()
    Path("pylock.toml").write_text(lock)
    in_process("build").ok()
    in_process("check").ok()


@pytest.mark.parametrize(("variable", "is_coloured"), [("", True), ("1", False)])
def test_no_color(variable, is_coloured):
    ours, theirs = pty.openpty()
    variables = os.environ | {"NO_COLOR": variable}
    subprocess.run([*COMMAND, "smoke"], stderr=theirs, env=variables)
    assert (b"\x1b[" in os.read(ours, 4096)) == is_coloured
    os.close(ours), os.close(theirs)
    assert "\x1b" not in envsmith("smoke").stderr


def test_the_shell_completes_commands_and_flags():
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return envsmith(env={"_ENVSMITH_COMPLETE": "bash_complete", **words}).ok().stdout.split()

    assert completed("envsmith pre") == ["plain,preflight"]
    assert completed("envsmith matrix run --allow") == ["plain,--allow-cpu"]


def documented_commands():
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL):
            for line in re.findall(r"(?m)(?:^(?:\$ )?|&& |bin/)envsmith ([^&|\n]+)", block):
                yield shlex.split(line, comments=True)


@pytest.mark.parametrize("words", list(documented_commands()), ids=" ".join)
def test_the_commands_in_the_docs_parse(words):
    command = command_group
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    with command.make_context(command.name, words) as context:
        assert context.params
