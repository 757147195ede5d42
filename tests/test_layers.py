import gzip
import io
import random
import tarfile

import pytest

from envsmith.build.placement import place_wheel
from envsmith.build.splice import SplicedLayer
from envsmith.errors import BrokenError
from envsmith.oci.image import BaseImage
from envsmith.oci.layers import StoredLayer, stored_member
from envsmith.oci.rootfs import inspect_base
from envsmith.target import Release
from tests.support.wheels import make_wheel

PYTHON = Release(3, 11)
SITE = "opt/envsmith/lib/python3.11/site-packages"
LONG_NAME = "demo/" + "ünïcode" * 30 + ".txt"
FILES = {
    "demo/__init__.py": "def main(): pass\n",
    "demo/empty": "",
    "demo/large.bin": random.Random(0).randbytes(1 << 20) + bytes(5 << 20),
    "demo/stored.bin": random.Random(1).randbytes(200_000),
    "demo/tool": "#!/bin/sh\n",
    LONG_NAME: "long",
    "demo-1.0.data/scripts/helper": "#!python\nprint()\n",
    "demo-1.0.data/data/share/demo.txt": "data",
    "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main\n",
}


def layer_of(wheel):
    return SplicedLayer("key", lambda: place_wheel(wheel, PYTHON))


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path, "demo", "1.0", files=FILES, stored=["demo/stored.bin"])


def test_the_gzip_form_inflates_to_the_tar_form_and_was_not_compressed_again(wheel):
    layer = layer_of(wheel)
    compressed = b"".join(layer.gzip())
    assert gzip.decompress(compressed) == b"".join(layer.tar())
    assert wheel.read_bytes()[100_000:900_000] in compressed


def test_a_layer_is_an_install_of_the_wheel(wheel):
    with tarfile.open(fileobj=io.BytesIO(b"".join(layer_of(wheel).tar()))) as tar:

        def read(path):
            return tar.extractfile(path).read()

        for name in ("demo/large.bin", "demo/stored.bin"):
            assert read(f"{SITE}/{name}") == FILES[name]
        assert read(f"{SITE}/{LONG_NAME}") == b"long"
        assert read("opt/envsmith/share/demo.txt") == b"data"
        for script in ("helper", "demo"):
            assert read(f"opt/envsmith/bin/{script}").startswith(b"#!/opt/envsmith/bin/python\n")
            assert tar.getmember(f"opt/envsmith/bin/{script}").mode == 0o755
        modes = [tar.getmember(f"{SITE}/demo{name}").mode for name in ("", "/tool", "/empty")]
        assert modes == [0o755, 0o755, 0o644]
        record = read(f"{SITE}/demo-1.0.dist-info/RECORD").decode().splitlines()
        assert len(record) == sum(member.isfile() for member in tar)
        assert any(row.startswith("../../../bin/demo,sha256=") for row in record)


@pytest.mark.parametrize(
    "name", ["../escape", "/etc/passwd", "demo/.wh.other", "demo-1.0.data/x/y"]
)
def test_a_member_that_reaches_outside_is_refused(tmp_path, name):
    with pytest.raises(BrokenError, match="cannot install"):
        place_wheel(make_wheel(tmp_path, "demo", "1.0", files={name: ""}), PYTHON)


def test_a_member_whose_bytes_are_wrong_is_refused(wheel):
    data = bytearray(wheel.read_bytes())
    data[500_000] ^= 1
    wheel.write_bytes(data)
    with pytest.raises(BrokenError, match="checksum"):
        b"".join(layer_of(wheel).tar())


@pytest.mark.parametrize("size", [0, 1, 65535, 65536, 131070, 131071])
def test_stored_members_are_valid_gzip_at_block_boundaries(size):
    data = random.Random(size).randbytes(size)
    assert gzip.decompress(stored_member(data)) == data


def test_a_base_is_read_as_its_layers_leave_it():
    def layer(files, compress=bytes):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, data in files.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
        return StoredLayer("key", lambda: io.BytesIO(compress(buffer.getvalue())))

    lower = {
        "./usr/bin/python3.9": b"",
        "./usr/bin/gcc": b"",
        "./usr/include/python3.9/Python.h": b"",
        "./lib/x86_64-linux-gnu/libc-2.31.so": b"GNU C Library stable release version 2.31.",
    }
    upper = {
        "usr/local/bin/python3.11": b"",
        "usr/bin/.wh.gcc": b"",
        "usr/include/.wh..wh..opq": b"",
    }
    facts = inspect_base(BaseImage("digest", {}, (layer(lower), layer(upper, gzip.compress))))
    assert list(facts.pythons.values()) == ["/usr/local/bin/python3.11", "/usr/bin/python3.9"]
    assert (facts.glibc, facts.has_compiler, facts.with_headers) == ((2, 31), False, frozenset())
