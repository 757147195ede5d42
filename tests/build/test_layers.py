import gzip
import io
import random
import tarfile
import zipfile

import pytest

from envsmith.build.image.placement import place_wheel
from envsmith.build.image.wheel_layers import File, SplicedLayer, Symlink
from envsmith.errors import BrokenError
from envsmith.model.target import Release
from envsmith.oci import tar as tar_format
from envsmith.oci.image import BaseImage
from envsmith.oci.layers import StoredLayer, measure, stored_member
from envsmith.oci.rootfs import inspect_base
from envsmith.util.cache.store import Cache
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
    "demo-1.0.data/data/lib64/libdemo.so": "library",
    "demo-1.0.data/headers/demo.h": "header",
    "demo-1.0.data/platlib/demo.pth": "import os",
    "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main\n",
}


def layer_of(wheel):
    return SplicedLayer(str, lambda: place_wheel(wheel, PYTHON))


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
        assert read("opt/envsmith/lib/libdemo.so") == b"library"
        assert read("opt/envsmith/include/site/python3.11/demo/demo.h") == b"header"
        assert read(f"{SITE}/demo.pth") == b"import os"
        for script in ("helper", "demo"):
            assert read(f"opt/envsmith/bin/{script}").startswith(b"#!/opt/envsmith/bin/python\n")
            assert tar.getmember(f"opt/envsmith/bin/{script}").mode == 0o755
        modes = [tar.getmember(f"{SITE}/demo{name}").mode for name in ("", "/tool", "/empty")]
        assert modes == [0o755, 0o755, 0o644]
        record = read(f"{SITE}/demo-1.0.dist-info/RECORD").decode().splitlines()
        assert len(record) == sum(member.isfile() for member in tar)
        assert any(row.startswith("../../../bin/demo,sha256=") for row in record)


@pytest.mark.parametrize(
    "name",
    [
        *("../escape", "/etc/passwd", "demo/.wh.other", "demo-1.0.data/x/y", "demo-1.0.data"),
        *("./demo-1.0.data/data/x", "demo-1.0.data/scripts/../../../x", "."),
    ],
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


def test_the_data_folder_may_be_spelt_otherwise_than_the_file(tmp_path):
    wheel = make_wheel(tmp_path, "Demo", "1.0", files={"Demo-1.0.data/scripts/tool": ""})
    assert "/opt/envsmith/bin/tool" in place_wheel(
        wheel.rename(tmp_path / wheel.name.lower()), PYTHON
    )


def test_pip_gets_a_script_for_this_python_alone(tmp_path):
    points = {"pip-1.dist-info/entry_points.txt": "[console_scripts]\npip=a:b\npip3.8=a:b\n"}
    files = place_wheel(make_wheel(tmp_path, "pip", "1", files=points), PYTHON)
    assert {path.rpartition("/")[2] for path in files if "/bin/" in path} == {"pip", "pip3.11"}


def repacked(wheel, method, **options):
    with zipfile.ZipFile(wheel) as archive:
        members = [(info, archive.read(info)) for info in archive.infolist()]
    with zipfile.ZipFile(wheel, "w") as archive:
        for info, data in members:
            info.compress_type = method
            with archive.open(info, "w", **options) as member:
                member.write(data)
    return wheel


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip64_and_other_methods_give_the_same_files(wheel, method, monkeypatch):
    expected = b"".join(layer_of(wheel).tar())
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        layer = layer_of(repacked(wheel, method, force_zip64=True))
    assert b"PK\x06\x06" in wheel.read_bytes()[-200:]
    assert b"".join(layer.tar()) == gzip.decompress(b"".join(layer.gzip())) == expected


def test_the_bytes_of_a_layer_change_only_with_its_format(wheel):
    """If this fails, cached digests are wrong: raise LAYER_FORMAT, then update the digests."""
    layer = layer_of(repacked(wheel, zipfile.ZIP_STORED))
    assert (measure(layer.tar())[0], measure(layer.gzip())[0]) == (
        "sha256:2da16c38d58cdf34305f0d99a50c5f1408d647bcdd06a78ad457db9ee5d3b9ad",
        "sha256:c65ec9493636ae18b4833234b1153e9ac90d4f651fe5e34d89a91b09add68986",
    )


@pytest.mark.parametrize(
    "files",
    [
        {"demo/a": "", "demo/a/b/c": ""},
        {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo\n"},
        {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\n../x = demo:main\n"},
        {"demo-1.0.dist-info/entry_points.txt": "no section"},
    ],
)
def test_a_wheel_that_cannot_be_installed_is_refused(tmp_path, files):
    with pytest.raises(BrokenError):
        layer_of(make_wheel(tmp_path, "demo", "1.0", files=files)).prepare()


@pytest.mark.parametrize("change", [-1, 1])
def test_a_deflate_stream_must_end_where_its_member_does(wheel, change):
    files = place_wheel(wheel, PYTHON)
    files[f"/{SITE}/demo/large.bin"].content.info.compress_size += change
    with pytest.raises(BrokenError, match="checksum"):
        b"".join(SplicedLayer(str, lambda: files).tar())


@pytest.mark.parametrize("length", [*range(88, 103), *range(985, 995)])
def test_names_and_links_of_any_length_survive(length):
    name = "ü" + "x" * length
    files = {f"/{name}": File(b"data"), f"/{name[1:]}": Symlink(name[1:])}
    with tarfile.open(fileobj=io.BytesIO(b"".join(SplicedLayer.of(files).tar()))) as tar:
        assert [(m.name, m.linkname) for m in tar] == [(name[1:], name[1:]), (name, "")]


def test_a_file_too_large_for_ustar_keeps_its_size():
    header = tar_format.header("large", tar_format.FILE, 0o644, 9 << 30)
    with tarfile.open(fileobj=io.BytesIO(header)) as tar:
        assert tar.firstmember.size == 9 << 30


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
    facts = inspect_base(
        BaseImage("digest", {}, (layer(lower), layer(upper, gzip.compress))), Cache.default()
    )
    assert list(facts.pythons.values()) == ["/usr/local/bin/python3.11", "/usr/bin/python3.9"]
    assert (facts.glibc, facts.has_compiler, facts.with_headers) == ((2, 31), False, frozenset())
