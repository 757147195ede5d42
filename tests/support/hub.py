"""A Hugging Face Hub on loopback, with one model and one kernel."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

from tests.support.servers import Server

KERNEL, MODEL, COMMIT = "kernels-community/flash-attn2", "someone/model", "a" * 40
_VARIANT = "build/torch-universal"
_METADATA = {
    "name": "flash-attn2",
    "id": "_flash_attn2",
    "version": 4,
    "license": "MIT",
    "python-depends": [],
    "backend": {"type": "cpu"},
}
_CODE = "def flash_attn_func(): ...\ndef flash_attn_varlen_func(): ...\n"
_FILES = {
    MODEL: {"config.json": "{}"},
    KERNEL: {
        f"{_VARIANT}/metadata.json": json.dumps(_METADATA),
        f"{_VARIANT}/__init__.py": _CODE,
        f"{_VARIANT}/flash_attn2/__init__.py": _CODE,
        f"{_VARIANT}/flash_attn/__init__.py": _CODE,  # Its name in transformers 4.
    },
}


class Hub(Server):
    def __init__(self):
        self.downloads = []
        super().__init__(_Handler)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        repository = KERNEL if "kernels-community" in path else MODEL
        files = _FILES[repository]
        if "/resolve/" in path:
            text = files.get(path.partition("/resolve/")[2].partition("/")[2])
            self.server.downloads.append(repository)
        else:
            text = json.dumps(_answer(path, repository, files))
        body = (text or "").encode()
        self.send_response(404 if text is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def _answer(path, repository, files):
    if path.endswith("/overview"):
        return {"trustedKernelPublisher": True}
    if path.endswith("/refs"):
        branches = [{"name": f"v{n}", "ref": f"v{n}", "targetCommit": COMMIT} for n in range(1, 5)]
        return {"branches": branches, "converts": [], "tags": []}
    if path.endswith("/build"):
        return [{"type": "directory", "path": _VARIANT, "oid": COMMIT}]
    if "/tree/" in path:
        return [
            {"type": "file", "path": name, "size": len(text), "oid": COMMIT}
            for name, text in files.items()
        ]
    return {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
