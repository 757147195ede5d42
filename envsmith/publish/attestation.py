"""A smoke run as an in-toto test result.

That predicate has no place for skipped tests or for the hardware, so the whole report stands in a
field of our own, which in-toto's rules let other readers ignore.
"""

from __future__ import annotations

import json

from envsmith.findings import json_document
from envsmith.model.lock import Lock
from envsmith.model.request import driver_text
from envsmith.oci.image import canonical_json, hex_of
from envsmith.oci.remote_image import RemoteImage
from envsmith.publish.proof import Run
from envsmith.smoke.report import SmokeReport

MEDIA_TYPE = "application/vnd.in-toto+json"
FORMAT_VERSION = 1
_STATEMENT = "https://in-toto.io/Statement/v1"
_TEST_RESULT = "https://in-toto.io/attestation/test-result/v0.1"


def statement_of(run: Run, image: RemoteImage, lock: Lock) -> bytes:
    """For a run that passed. One on a CPU is WARNED, and so are its skipped checks."""
    report = run.report
    skipped = {check.name: check.reason for check in report.checks if check.status == "skipped"}
    predicate = {
        "result": "PASSED" if run.capability else "WARNED",
        "configuration": [{"name": "pylock.toml", "digest": {"sha256": hex_of(lock.digest)}}],
        "passedTests": [check.name for check in report.checks if check.status == "passed"],
        "warnedTests": [] if run.capability else list(skipped),
        "failedTests": [],
        "envsmith": {
            "format": FORMAT_VERSION,
            "image_id": image.image_id,
            "cuda": str(lock.cuda),
            "min_driver": driver_text(lock.min_driver),
            "skipped": skipped,
            **json_document(report.findings, report.to_json()),
        },
    }
    subject = {"name": image.reference.name, "digest": {"sha256": hex_of(image.digest)}}
    return canonical_json(
        {
            "_type": _STATEMENT,
            "subject": [subject],
            "predicateType": _TEST_RESULT,
            "predicate": predicate,
        }
    )


def run_in(data: bytes, origin: str) -> Run | None:
    """None for another tool's statement. Raises one of errors.MALFORMED for a damaged one."""
    statement = json.loads(data)
    if statement.get("predicateType") != _TEST_RESULT or "envsmith" not in statement["predicate"]:
        return None
    predicate = statement["predicate"]
    ours, [subject], [lock] = (
        predicate["envsmith"],
        statement["subject"],
        predicate["configuration"],
    )
    if ours["format"] > FORMAT_VERSION:
        raise ValueError("it is of a later format; upgrade envsmith")
    digest, lock_digest = (f"sha256:{part['digest']['sha256']}" for part in (subject, lock))
    return Run(origin, SmokeReport.from_json(ours), str(ours["image_id"]), digest, lock_digest)
