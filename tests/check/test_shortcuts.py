"""What makes `check` quick must change no answer."""

import os
import threading
from collections import Counter
from pathlib import Path

import pytest

from envsmith.analysis.imports import finder, lookahead
from envsmith.resolve import uv_backend
from envsmith.sources.ranged import RemoteFile
from envsmith.util import uv
from tests.support.commands import envsmith, in_process
from tests.support.environments import make_environment
from tests.support.wheels import make_wheel

WITHOUT = [f"--without={n}" for n in ("deepspeed", "bitsandbytes", "transformers", "accelerate")]


def lock(*flags):
    in_process("lock", "--gpu", "a100", "--cuda", "12.4", *WITHOUT, *flags).ok()


def was_checked(result):
    return "Checking the files" in result.stderr


def check_pins(*lines):
    Path("requirements.txt").write_text("\n".join(lines))
    return in_process("check", "-r", "requirements.txt", "--fix-time=0", "--gpu", "a100")


def test_a_pass_is_repeated_only_for_the_same_lock_flags_and_settings(index):
    lock()
    first, second = in_process("check").ok(), in_process("check").ok()
    assert (was_checked(first), was_checked(second), second.json) == (True, False, first.json)
    assert was_checked(in_process("check", "--verbose"))

    for _ in range(2):
        failed = in_process("check", "--driver", "450")
        assert (failed.status, was_checked(failed)) == (1, True)
    Path("envsmith.yaml").write_text("ignore: [driver-too-old]\n")
    assert "ignore-unused" in in_process("check").causes
    Path("envsmith.yaml").unlink()
    lock("--with", "tqdm")
    assert was_checked(in_process("check"))


def test_a_piped_lock_is_always_checked(index):
    lock()
    envsmith("check", "/dev/stdin", stdin=Path("pylock.toml").read_text()).ok()
    assert envsmith("check", "/dev/stdin", stdin="junk").status == 2


def test_a_pass_is_not_repeated_if_it_read_other_files(index):
    lock()
    Path("code").mkdir()
    Path("code/train.py").write_text("import peft")
    Path("rules.yaml").write_text("{}")
    for flags in (["--code", "code"], ["--matrix", "rules.yaml"]):
        in_process("check", *flags).ok()
    Path("code/train.py").write_text("from peft import gone")
    rule = "{when: {peft: '>0'}, reason: it is banned, source: our policy}"
    Path("rules.yaml").write_text(f"conflicts: [{rule}]")
    for flags in (["--code", "code"], ["--matrix", "rules.yaml"]):
        assert in_process("check", *flags).causes == ["package-api-mismatch"]


@pytest.mark.parametrize("helpers", ["work", "die"])
def test_helpers_change_no_finding(helpers, monkeypatch):
    names = [f"m{number}" for number in range(400)]
    files = {f"app/{name}.py": "from lib import old\n" + "x = [1, 2]\n" * 300 for name in names}
    files["app/__init__.py"] = "".join(f"from . import {name}\n" for name in names)
    files["app/m398.py"] = "print 'too old'"
    files["app/m399.py"] = "from lib import gone"
    lib = ("lib", "1", [], {"lib.py": "old = 1"})
    make_environment(Path("env"), [("app", "1", ["lib"], files), lib])

    kept, keep = [], finder.Location.keep_outline
    monkeypatch.setattr(finder.Location, "keep_outline", lambda *a: (kept.append(a), keep(*a)))
    monkeypatch.setattr(lookahead, "usable_cores", lambda: 2)
    # The walk waits, so that the helpers take part however busy the machine is.
    monkeypatch.setattr(lookahead._Helper, "is_free", lambda helper: helper._is_alive)
    if helpers == "die":
        monkeypatch.setenv("PYTHONHOME", os.devnull)
    result = in_process("check", "--env", "env", "--gpu", "a100", "--fix-time=0")
    [error] = result.errors
    assert "app/m399.py:1 of app 1 needs lib.gone" in error["message"]
    assert [reason for reason in result.json["unchecked"] if "app/m398.py" in reason]
    assert bool(kept) == (helpers == "work")


@pytest.mark.parametrize("prefetches", ["work", "fail"])
def test_sources_are_fetched_ahead_and_only_once(index, prefetches, monkeypatch):
    files = {"app/__init__.py": "from . import m0, m1, m2, m3"}
    for number in range(4):
        files[f"app/m{number}.py"] = "from tqdm import gone" * (number == 3)
        files[f"app/m{number}.bin"] = os.urandom(2 << 20)
    make_wheel(index.folder, "app", "1", ["tqdm"], files)
    ahead, served, request = [], [], RemoteFile._request

    def watched(file, start, end):
        if threading.current_thread().daemon and file.size > 8 << 20:
            ahead.append(start)
            if prefetches == "fail":
                raise RuntimeError("no answer")
        served.append((file, start))
        return request(file, start, end)

    # The walk waits, so that it cannot overtake the fetch.
    start = threading.Thread.start

    def start_and_wait(thread):
        is_prefetch = "_prefetch" in thread.name
        start(thread)
        if is_prefetch:
            thread.join()

    monkeypatch.setattr(RemoteFile, "_request", watched)
    monkeypatch.setattr(threading.Thread, "start", start_and_wait)
    [error] = check_pins("app==1", "tqdm").errors
    assert "app/m3.py:1 of app 1 needs tqdm.gone" in error["message"]
    assert len(ahead) == 3  # The first lies beside __init__.py.
    assert len(served) == len(set(served))


def test_a_search_asks_for_a_page_once_and_the_next_command_asks_again(index):
    for version in range(1, 12):
        make_wheel(index.folder, "base", str(version), files={"base.py": "a = 1" * (version < 3)})
    make_wheel(index.folder, "app", "1", ["base"], {"app.py": "from base import a"})
    held_back = check_pins("app==1").ok()
    assert "base<=2" in held_back.first["fix"]
    assert Counter(index.pages)["app"] <= 2 < held_back.stderr.count("Checking the files")

    make_wheel(index.folder, "base", "12", files={"base.py": "a = 1"})
    assert check_pins("app==1").ok().causes == []


def test_a_search_logs_in_without_writing_the_password(index, monkeypatch):
    index.password, configurations = "hunter/2", []
    monkeypatch.setenv("ENVSMITH_SOURCES", f"pypi=http://user:hunter%2F2@{index.address}/simple")

    def run_uv(*arguments, cwd, **options):
        configurations.append((cwd / "uv.toml").read_text())
        return uv.run_uv(*arguments, cwd=cwd, **options)

    monkeypatch.setattr(uv_backend, "run_uv", run_uv)
    check_pins("tqdm").ok()
    assert all("cache-control" in text and "hunter" not in text for text in configurations)


def test_a_torch_that_a_pin_rules_out_is_not_checked(index):
    result = check_pins("torch", "bitsandbytes==0.41.1").ok()
    assert result.stderr.count("Checking the files") == 1
