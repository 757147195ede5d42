import hashlib
import os
import random
import time

import pytest

from envsmith.errors import UnfinishedError
from envsmith.lockfile import Artifact
from envsmith.progress import Progress
from envsmith.sources.cache import Cache, cache_key
from envsmith.sources.download import fetch_all
from envsmith.sources.http import FileClient
from envsmith.sources.sections import Section
from envsmith.sources.selection import select_sources
from tests.support.commands import in_process

CONTENT = random.Random(0).randbytes(3 << 20)
NAME = "large-1.0-py3-none-any.whl"


@pytest.fixture
def cache():
    return Cache.default()


@pytest.fixture
def artifact(index):
    (index.folder / NAME).write_bytes(CONTENT)
    url = f"http://{index.address}/files/{NAME}"
    return Artifact(NAME, url, hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))


def fetch(artifact):
    return fetch_all([artifact], select_sources(), Cache.default(), Progress())[artifact]


def leave_part(cache, artifact, data):
    folder = cache.entry(Section.FILES, artifact.sha256)
    folder.mkdir()
    (folder / f"{NAME}.part").write_bytes(data)


def test_a_download_goes_on_from_where_a_killed_one_stopped(index, artifact, cache):
    leave_part(cache, artifact, CONTENT[:1000])
    assert fetch(artifact).read_bytes() == CONTENT
    assert (index.downloads, index.ranged_bytes[NAME]) == ([], len(CONTENT) - 1000)


def test_a_connection_may_break_any_number_of_times_while_it_brings_something(index, artifact):
    index.hangs_up_after = 300_000
    assert fetch(artifact).read_bytes() == CONTENT
    assert index.downloads == [NAME]


def test_a_download_that_stalls_is_resumed(index, artifact, monkeypatch):
    monkeypatch.setattr(FileClient.get, "__defaults__", (None, (10, 0.3)))
    index.hangs_up_after, index.stalls = len(CONTENT) // 2, True
    assert fetch(artifact).read_bytes() == CONTENT
    assert index.downloads == [NAME]


@pytest.mark.parametrize("part", [b"wrong", CONTENT + b"more"], ids=["wrong", "too long"])
def test_a_damaged_part_is_dropped(artifact, cache, part):
    leave_part(cache, artifact, part)
    assert fetch(artifact).read_bytes() == CONTENT


def test_a_server_without_ranges_sends_the_whole_file_again(index, artifact, cache):
    index.serves_ranges = False
    leave_part(cache, artifact, CONTENT[:1000])
    assert fetch(artifact).read_bytes() == CONTENT


def test_a_wrong_file_leaves_nothing_to_resume(index, artifact, cache):
    (index.folder / NAME).write_bytes(CONTENT[::-1])
    with pytest.raises(UnfinishedError, match="not the file that was locked"):
        fetch(artifact)
    assert not any(cache.entry(Section.FILES, artifact.sha256).iterdir())


def test_a_damaged_record_is_computed_again(cache):
    key = cache_key("key")
    assert cache.remembered(Section.LAYERS, key, lambda: [1]) == [1]
    assert cache.remembered(Section.LAYERS, key, lambda: [2]) == [1]
    path = cache.entry(Section.LAYERS, key)
    path.write_text(path.read_text().replace(" 1\n", " 7\n"))
    assert cache.remembered(Section.LAYERS, key, lambda: [3]) == [3]


def stocked(cache, *ages_in_days):
    paths = [cache.entry(Section.BYTECODE, cache_key(age)) for age in ages_in_days]
    for path, age in zip(paths, ages_in_days, strict=True):
        path.write_bytes(bytes(1000))
        os.utime(path, (0, time.time() - age * 86400))
    return paths


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ([], [True, True, False]),
        (["--older-than", "2"], [True, False, False]),
        (["--max-size", "1.5kB"], [True, False, False]),
        (["--all"], [False, False, False]),
        (["--all", "--dry-run"], [True, True, True]),
    ],
)
def test_pruning_removes_what_was_used_longest_ago(cache, flags, left):
    paths = stocked(cache, 1, 10, 100)
    in_process("cache", "prune", *flags).ok()
    assert [path.exists() for path in paths] == left
    assert in_process("cache", "show").json["bytes"] == 1000 * sum(left)


def test_using_an_entry_keeps_it(cache):
    (path,) = stocked(cache, 100)
    cache.entry(Section.BYTECODE, path.name)
    assert in_process("cache", "prune").json["entries"] == 0


def test_pruning_clears_debris_and_spares_what_is_not_ours(cache):
    debris = [
        cache.entry(Section.SCRATCH, "tmpabcd1234"),
        cache.folder(Section.BASES) / f".{'0' * 64}.x.partial",
    ]
    foreign = [cache.folder(s) / "thesis.tex" for s in (Section.FILES, Section.UV, Section.SCRATCH)]
    for path in debris + foreign:
        path.write_text("text")
    in_process("cache", "prune").ok()
    assert not any(path.exists() for path in debris)
    in_process("cache", "prune", "--all").ok()
    assert all(path.exists() for path in foreign)


def test_pruning_is_refused_while_a_command_uses_the_cache(cache):
    (path,) = stocked(cache, 100)
    with cache.in_use():
        result = in_process("cache", "prune")
    assert (result.status, result.causes, path.exists()) == (3, ["cache-busy"], True)


def test_a_size_needs_its_unit():
    assert in_process("cache", "prune", "--max-size", "20").status == 2
