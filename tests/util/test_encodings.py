"""Every file and stream becomes text in the same way."""

from pathlib import Path

import pytest

from envsmith.util.files import read_text
from envsmith.util.large_text import as_utf8
from tests.support.commands import envsmith

# A guess from how the bytes look takes several of these for UTF-16 or cp1252.
SMALL = [
    *("", "a", "\n", "{}", "-e .", "gpu: t4\n", "```\n", "#é\n", "# ✅🚀\ntrl\n", "# 训练\n"),
    *("\b\b\b\b loss\n", "\x1b[31mError\x1b[0m\n", "1" + "\0" * 300, "Ġ t\nÃ ©\n"),
    *("# coding: cp1252\n# é\n", "100%|██████| 3/3\n"),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_small_and_odd_texts_are_read_exactly(encoding):
    for text in SMALL:
        Path("file").write_bytes(data := text.encode(encoding))
        assert read_text(Path("file")) == text
        assert b"".join(as_utf8(bytes([byte]) for byte in data)) == text.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_stream_stays_utf8_wherever_its_head_cuts_a_character(encoding):
    for shift in range(3):
        text = " " * shift + "█" * 2000
        assert b"".join(as_utf8([text.encode(encoding)])) == text.encode()


def test_a_windows_code_page_is_never_refused():
    Path("file").write_bytes("# “données” €\n".encode("cp1252"))
    assert read_text(Path("file")) == "# “données” €\n"
    Path("file").write_bytes("# 学習、設定。\ntrl\n".encode("cp932"))
    assert read_text(Path("file")).splitlines()[-1] == "trl"


def test_settings_in_utf32():
    Path("envsmith.yaml").write_text("# café\ngpu: a100\ncuda: 11.7\n", "utf-32")
    assert "For A100" in envsmith("matrix", "show").ok().stdout


def test_what_powershell_appended_in_utf16_is_named():
    Path("envsmith.yaml").write_bytes(b"gpu: a100\n" + "cuda: 11.7\r\n".encode("utf-16-le"))
    result = envsmith("matrix", "show", "--json")
    assert (result.status, result.first["fix"]) == (2, "Save the whole file as UTF-8.")
    assert "envsmith.yaml, line 2" in result.first["message"]
