"""What the summary and the JSON say of the packages that the user asked for."""

from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from envsmith.model.lock import Behind
from envsmith.model.lockfile import format_lock, read_lock
from tests.support.commands import envsmith, in_process
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("index")
LOCK = Path("pylock.toml")


def rows_of(result):
    lines = (line.split(None, 1) for line in result.ok().stdout.splitlines())
    return {words[0]: " ".join(words[1].split()) for words in lines if words[1:]}


def test_the_summary_has_what_was_named_or_came_with_an_extra_and_how_far_behind_it_is(index):
    for name in ("tuner", "server", "frozen", "hidden"):
        make_wheel(index.folder, name, "1.0", ["server", "hidden"] if name == "tuner" else [])
    Path("in.txt").write_text("tuner\nfrozen==1.0\n")
    assert in_process("lock", "--gpu", "t4", "-r", "in.txt").ok().json["behind"] == {}
    assert "behind" not in LOCK.read_text()

    behind = {"tuner": Behind(Version("2.0"), "it needs a newer driver")}
    lock = replace(read_lock(LOCK), behind=behind, from_extras=("server",))
    LOCK.write_text(format_lock(lock))
    assert read_lock(LOCK) == lock
    assert lock.named == ["frozen", "server", "tuner"]
    assert in_process("lock", "--locked").ok().json["behind"] == {
        "tuner": {"newest": "2.0", "reason": "it needs a newer driver"}
    }
    rows = rows_of(envsmith("lock"))
    assert (rows["tuner"], rows["server"]) == ("1.0 the newest is 2.0", "1.0")
    assert not rows.keys() & {"frozen", "hidden"}
