"""An index that stalls is given up on, and one that is only slow is not."""

import time

import pytest

from envsmith.sources import pages
from envsmith.util import programs
from tests.support import index as served
from tests.support.commands import in_process

LOCK = ("lock", "--gpu", "a100", "--cuda", "11.8", "--without", "deepspeed")


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(programs, "_SLOW_SECONDS", 0.1)
    monkeypatch.setattr(pages, "_PROBES", dict.fromkeys(pages._PROBES, 2))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.delenv("UV_HTTP_TIMEOUT", raising=False)


def assert_given_up_on(result):
    assert (result.status, result.causes) == (3, ["source-unreachable"])
    # Had uv been left to time out, the index "could not be read".
    assert "does not answer" in result.first["message"]
    assert "UV_HTTP_TIMEOUT" in result.first["fix"]


def test_an_index_that_answers_only_head(index, monkeypatch):
    monkeypatch.setattr(served._Handler, "do_GET", lambda request: request.rfile.read())
    assert_given_up_on(in_process(*LOCK))


def test_an_index_that_stops_in_the_middle_of_a_page(index):
    index.hangs_up_after, index.stalls = 10, True
    assert_given_up_on(in_process(*LOCK))


@pytest.mark.parametrize(("pieces", "pause", "timeout"), [(12, 0.25, None), (1, 3, "60")])
def test_an_index_that_trickles_or_was_given_longer(index, monkeypatch, pieces, pause, timeout):
    answer = served._Handler._answer

    def slowly(request, status, body=b"", *more):
        if request.command != "GET" or request.path != "/simple/torch/":
            return answer(request, status, body, *more)
        request.send_response(status)
        request.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        request.end_headers()
        for _ in range(pieces):
            request.wfile.write(b" ")
            time.sleep(pause)
        return request.wfile.write(body)

    monkeypatch.setattr(served._Handler, "_answer", slowly)
    if timeout:
        monkeypatch.setenv("UV_HTTP_TIMEOUT", timeout)
    in_process(*LOCK).ok()
