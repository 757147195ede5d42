"""Finding the engine, and answers that only containerd's store gives, from a stand-in client."""

import hashlib
import io
import json
import tarfile
from unittest import mock

import pytest

from envsmith.errors import UnfinishedError
from envsmith.oci.engine import Engine
from envsmith.util.cache.store import Cache

IMAGE = "sha256:" + "a" * 64


def test_dockers_current_context_is_used(engine, log_in, tmp_path, monkeypatch):
    folder = tmp_path / "contexts/meta" / hashlib.sha256(b"other").hexdigest()
    folder.mkdir(parents=True)
    endpoint = {"Host": f"unix://{tmp_path}/other.sock", "SkipTLSVerify": False}
    context = {"Name": "other", "Metadata": {}, "Endpoints": {"docker": endpoint}}
    (folder / "meta.json").write_text(json.dumps(context))
    (tmp_path / "other.sock").symlink_to(engine.api.get_adapter("http+docker://").socket_path)
    log_in({"currentContext": "other"})
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    adapter = Engine.connect().api.get_adapter("http+docker://")
    assert adapter.socket_path == f"{tmp_path}/other.sock"


def test_an_image_that_did_not_unpack_is_an_error_and_is_removed():
    lines = [f"Loaded image ID: {IMAGE}\n", f"Error unpacking image {IMAGE}: bad layer\n"]
    api = mock.Mock(**{"load_image.return_value": [{"stream": line} for line in lines]})
    with pytest.raises(UnfinishedError, match="bad layer"):
        Engine(api).load(iter([b""]))
    assert api.remove_image.call_args.args[0] == IMAGE


def export_of(**files):
    manifest = json.dumps([{"Config": "config", "Layers": ["layer"]}]).encode()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in {"manifest.json": manifest, "config": b"{}", **files}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return [archive.getvalue()]


def test_an_export_that_lacks_a_layer_is_refused_and_asked_for_again():
    api = mock.Mock(**{"get_image.side_effect": [export_of(), export_of(layer=b"data")]})
    with pytest.raises(UnfinishedError, match="lacks some of its layers"):
        Engine(api).export(IMAGE, Cache.default())
    assert len(Engine(api).export(IMAGE, Cache.default()).layers) == 1
