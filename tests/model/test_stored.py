"""What users have stored must open, whole, in every later release. Never change these files.

They come from the stand-in index, with its address replaced, and the report from no real GPU.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

from envsmith.model.lockfile import format_lock, parse_lock, read_lock
from envsmith.publish import evidence, reports
from tests.support.commands import in_process

STORED = Path(__file__).parents[1] / "stored"
LOCK = STORED / "pylock.format-1.toml"
RENAMED_WHEEL = """
[[packages]]
name = "flash-attn"
version = "2.7.3+cu11torch2.6cxx11abifalse"

[[packages.wheels]]
name = "flash_attn-2.7.3+cu11torch2.6cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"
url = "https://example.com/flash_attn-2.7.3%2Bcu11torch2.6cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"
size = 3157

[packages.wheels.hashes]
sha256 = "1c01553db332523db33b2aa36d27b481d604014e5932d753faf3cf30ec929c4a"

[packages.tool.envsmith]
source = "github"
"""


def test_a_lock_keeps_its_bytes_and_so_the_digest_that_images_record():
    assert format_lock(read_lock(LOCK)) == LOCK.read_text()
    assert "torch" in in_process("export", "requirements", LOCK).ok().json["text"]


def test_a_renamed_wheel_stays_where_format_1_put_it():
    text = LOCK.read_text() + RENAMED_WHEEL
    lock = parse_lock(text, "stored")
    assert lock.digest == f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    renewed = format_lock(replace(lock, newest_format=2))
    assert "[packages.archive]" in renewed
    assert parse_lock(renewed, "renewed") == lock


def test_a_report_and_its_attestation_still_prove_their_image():
    lock, reported = read_lock(LOCK), reports.read_run(STORED / "report.format-1.json")
    attested = evidence.run_in((STORED / "attestation.format-1.json").read_bytes(), "attested")
    assert attested.report == reported.report
    for run in (reported, attested):
        assert reports.mismatch(run, reported.digest, reported.image_id, lock) is None
        assert list(reports.failures(run, lock)) == []
        assert [gpu.name for gpu in reports.untested_gpus([run], lock.target.gpus)] == ["H100"]
