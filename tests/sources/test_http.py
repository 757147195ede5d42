import logging

import pytest
import requests

from envsmith.errors import UnfinishedError
from envsmith.sources import http


def test_each_request_is_logged_without_its_login_or_query(index, caplog):
    caplog.set_level(logging.DEBUG, "envsmith")
    with http.new_session() as session:
        session.get(f"http://me:hunter2@{index.address}/simple/absent/?signed=abc")
    assert caplog.messages == [f"GET http://{index.address}/simple/absent/: 404"]


@pytest.mark.parametrize(
    ("status", "headers", "tries"),
    [
        (503, {}, 2),
        (408, {}, 2),
        (403, {"Retry-After": "0"}, 2),
        (403, {}, 1),
        (429, {"Retry-After": "11"}, 1),
    ],
)
def test_only_an_error_that_will_soon_pass_is_retried(status, headers, tries, monkeypatch):
    monkeypatch.setattr(http, "_PAUSES_BETWEEN_TRIES", (0,))
    response, attempts = requests.Response(), []
    response.status_code, response.headers = status, headers

    def attempt():
        attempts.append(status)
        raise requests.HTTPError(response=response)

    def failure(error):
        return UnfinishedError.because("source-unreachable", "no luck")

    with pytest.raises(UnfinishedError):
        http.retried(attempt, failure, longest_pause=10, may_reconnect=lambda *_: True)
    assert len(attempts) == tries
