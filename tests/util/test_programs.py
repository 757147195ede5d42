import logging
import subprocess

import pytest

from envsmith.util.programs import capture


def test_the_command_line_is_logged_and_stray_bytes_are_replaced(caplog):
    caplog.set_level(logging.DEBUG, "envsmith")
    assert capture(["printf", r"a \377"]).stdout == "a \N{REPLACEMENT CHARACTER}"
    assert caplog.messages == [r"running printf 'a \377'"]


def test_a_program_that_ignores_sigterm_is_still_stopped_at_its_limit():
    with pytest.raises(subprocess.TimeoutExpired):
        capture(["sh", "-c", "trap '' TERM; exec sleep 3600"], seconds=0.2)
