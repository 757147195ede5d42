"""Whatever happens to what real commands left in the cache, they give the same result again."""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from envsmith.util.cache.sections import Section
from tests.build.test_compiling import ANSWER, build, lock, publish, shared_cache, tiny  # noqa: F401
from tests.lock.test_from_requirements import repository  # noqa: F401
from tests.sources.test_optional_sources import world  # noqa: F401
from tests.support.commands import COMMAND, PYTHON, envsmith, in_process
from tests.support.images import make_base
from tests.support.wheels import make_wheel

TARGET = ("--gpu", "a100", "--cuda", "11.8")


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def flip_a_byte(path):
    """The lowest bit of a digit, so that text still parses."""
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    digits = (at for at in range(middle, len(data)) if data[at] in b"0123456789")
    if data:
        data[next(digits, middle)] ^= 1
    path.write_bytes(data)


def replace_by_a_folder(path):
    path.unlink()
    (path / "inner").mkdir(parents=True)


def with_damages(*, quick, long):
    cases = [pytest.param(quick, id="quick"), pytest.param(long, id="rest", marks=pytest.mark.long)]
    return pytest.mark.parametrize("damages", cases)


# The checksum that finds a flipped byte also finds a file that is cut short.
every_damage = with_damages(quick=(flip_a_byte, replace_by_a_folder), long=(truncate, empty))


def root():
    return Path(os.environ["ENVSMITH_CACHE"])


def files_of(section):
    return [path for path in root().glob(f"{section}*/**/*") if path.is_file()]


def assert_heals(work, sections, damages):
    """Each section is damaged by itself, since damage to one may hide that to another."""
    expected = work()
    assert set(sections) <= in_process("cache", "show").json["sections"].keys()
    for section in sections:
        for damage in damages:
            for path in files_of(section):
                damage(path)
            # A verdict, or what is known of a package, would spare the reading of its file.
            for shortcut in ("verdicts", "facts") if section == "files" else ():
                for path in files_of(shortcut):
                    path.unlink()
            assert work() == expected, (section, damage.__name__)
    assert_all_is_pruned()


def assert_all_is_pruned():
    in_process("cache", "prune", "--all").ok()
    assert [path for section in Section for path in files_of(section)] == []


@every_damage
def test_locking_and_checking(damages, world):  # noqa: F811
    wheel = world.flash_attn("2.7.3", "cu11torch2.6cxx11abiFALSE")
    world.github.unhashed.add(wheel.name)

    def work():
        Path("pylock.toml").unlink(missing_ok=True)
        findings = in_process("lock", *TARGET).ok().json["findings"]
        return findings, Path("pylock.toml").read_text(), in_process("check").ok().verdicts

    assert_heals(work, ["hashes", "releases", "verdicts", "facts", "files", "uv"], damages)


@every_damage
def test_building_a_virtual_environment(damages, index, repository):  # noqa: F811
    make_wheel(index.folder, "tool", "1.0")
    Path("requirements.txt").write_text(f"git+{repository.as_uri()}@main")
    in_process("lock", *TARGET, "--python", PYTHON, "-r", "requirements.txt").ok()

    def work():
        in_process("build", "--into", "venv").ok()
        return {path: path.read_bytes() for path in Path(".envsmith/venv/lib").rglob("*.py")}

    assert_heals(work, ["built", "files"], damages)
    expected = work()
    for entry in [*root().glob("files/*"), *root().glob("built/*")]:
        shutil.rmtree(entry)
        entry.write_text("a file where a folder was")
    for held in root().glob("locks/*"):
        replace_by_a_folder(held)
    assert work() == expected


@every_damage
def test_pulling_a_base_and_pushing(damages, index, registry, skopeo, no_engine, tmp_path):
    home = f"{registry}/{secrets.token_hex(4)}"
    copy = ("copy", "--all", "--dest-tls-verify=false", make_base(tmp_path / "base"))
    skopeo(*copy, f"docker://{home}/base")
    in_process("lock", *TARGET, "--base", f"{home}/base").ok()

    def work():
        fresh = f"{home}/{secrets.token_hex(4)}"
        return in_process("build", "--no-bytecode", "--push", fresh).ok().json["digest"]

    assert_heals(work, ["blobs", "layers"], damages)


# Each damage has the base read again, which is slow.
@with_damages(quick=(flip_a_byte,), long=(replace_by_a_folder,))
def test_building_and_checking_an_image(damages, index, base, engine):
    tag = f"envsmith-test:{secrets.token_hex(4)}"
    in_process("lock", *TARGET, "--base", base).ok()

    def work():
        shutil.rmtree("layout", ignore_errors=True)
        built = in_process("build", "--oci", "layout", "--tag", tag).ok().json
        return built["digest"], in_process("check", "--image", tag).json["findings"]

    try:
        assert_heals(work, ["bytecode", "bases", "images"], damages)
    finally:
        engine.discard(tag)


def test_compiling(publish, tmp_path):  # noqa: F811
    flag = tmp_path / "wait"
    flag.touch()
    lock("--build-env", f"TINY_WAITS_WHILE={flag}").ok()
    command = [*COMMAND, "build", "--into", "venv"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        assert any("host.cpp" in line for line in running.stderr)
        running.terminate()  # A shell ignores SIGINT in the background, where this may run.
    flag.unlink()
    for path in root().glob("compiling/*/objects/*"):
        truncate(path)
    for path in files_of("toolkits"):
        flip_a_byte(path)
    for path in files_of("logs"):
        replace_by_a_folder(path)
    assert tiny(build())["reused_files"] == 0
    assert envsmith("run", "--", "python", "-c", ANSWER).ok().stdout == "42\n"


def test_a_failed_compile_and_its_log_are_shown_and_pruned(publish):  # noqa: F811
    publish(kernel_cu="this does not compile")
    lock().ok()
    assert envsmith("build", "--into", "venv").status == 1
    sections = envsmith("cache", "show", "--json").json["sections"]
    assert {"compiling", "logs"} <= sections.keys()
    assert_all_is_pruned()
