"""`check -r` when the PyTorch index does not answer."""

from pathlib import Path

import pytest

from envsmith.check.pins import PinSolver
from envsmith.sources import http
from tests.support.commands import in_process
from tests.support.servers import refusing_address


@pytest.fixture(autouse=True)
def _down(index, monkeypatch):
    monkeypatch.setattr(http, "_PAUSES_BETWEEN_TRIES", (0.01,))
    Path("requirements.txt").write_text("torch==2.6.0+cu118\n")
    with refusing_address() as address:
        monkeypatch.setenv("ENVSMITH_SOURCES", f"pypi={index.url},pytorch=http://{address}/whl")
        yield


def check():
    return in_process("check", "--gpu", "a100", "-r", "requirements.txt")


def test_there_is_no_verdict():
    result = check()
    assert (result.status, result.causes) == (3, ["source-unreachable"])


@pytest.mark.parametrize(
    ("error", "cause"), [(KeyboardInterrupt, "interrupted"), (KeyError, "internal-error")]
)
def test_the_index_does_not_hide_another_error(monkeypatch, error, cause):
    complete = PinSolver.complete

    def failing(*arguments):
        try:
            complete(*arguments)
        finally:
            raise error

    monkeypatch.setattr(PinSolver, "complete", failing)
    assert check().causes == [cause]
