"""Give a compiled wheel its name, and a record of what it was compiled against."""

from __future__ import annotations

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from envsmith.analysis.binary.torch_versions import BUILD_RECORD
from envsmith.build.compile.toolchain import Toolchain
from envsmith.build.image.placement import record_hash
from envsmith.build.wheels.pure_python import members_of, require_that_release
from envsmith.build.wheels.stored_zips import write_zip
from envsmith.model.lock import Lock, LockedPackage
from envsmith.model.wheel_identity import build_tag


def finished_wheel(
    built: Path, folder: Path, lock: Lock, package: LockedPackage, toolchain: Toolchain
) -> Path:
    work, tag = package.compilation, build_tag(lock, package)
    assert work is not None
    require_that_release(built, package)
    record = {
        "torch": str(lock.versions["torch"]),
        "cuda": str(lock.cuda),
        **({"nvcc": str(lock.toolkit.release)} if lock.toolkit and work.uses_cuda else {}),
        **toolchain.versions,
        "architectures": list(map(str, work.architectures)),
    }

    def with_record(archive: zipfile.ZipFile) -> Iterator[tuple[str, bool, bytes]]:
        for name, is_executable, content in members_of(archive):
            if re.fullmatch(r"[^/]+\.dist-info/WHEEL", name):
                content = re.sub(rb"(?m)^Build:.*\n", b"", content)
                yield name, False, f"Build: {tag}\n".encode() + content
                ours = name.removesuffix("WHEEL") + BUILD_RECORD
                yield ours, False, json.dumps(record, indent=2).encode() + b"\n"
            else:
                yield name, is_executable, content

    parts = built.name.split("-")
    with zipfile.ZipFile(built) as archive:
        path = folder / "-".join([*parts[:2], tag, *parts[-3:]])
        return write_zip(path, _listed(with_record(archive)))


def _listed(members: Iterator[tuple[str, bool, bytes]]) -> Iterator[tuple[str, bool, bytes]]:
    """The same members, with a RECORD that is true of them."""
    rows, listing = io.StringIO(), ""
    writer = csv.writer(rows, lineterminator="\n")
    for name, is_executable, content in members:
        if re.fullmatch(r"[^/]+\.dist-info/RECORD", name):
            listing = name
            continue
        writer.writerow([name, record_hash(content), len(content)])
        yield name, is_executable, content
    writer.writerow([listing, "", ""])
    yield listing, False, rows.getvalue().encode()
