"""A package index on loopback. Its files have real names and versions, and almost no content."""

import base64
import hashlib
import json
from collections import Counter
from http.server import BaseHTTPRequestHandler

from packaging.utils import canonicalize_name

from tests.support.servers import Server
from tests.support.wheels import make_sdist, make_wheel

_TRITON_OF_TORCH = {
    "2.0.1": "2.0.0",
    "2.4.1": "3.0.0",
    "2.5.1": "3.1.0",
    "2.6.0": "3.2.0",
    "2.7.1": "3.3.1",
    "2.9.1": "3.5.1",
    "2.10.0": "3.6.0",
    "2.16.0": "3.9.0",
}
_WHEELS = {
    "numpy": ["1.26.4", "2.4.6"],
    "setuptools": ["69.5.1", "84.2.1"],
    "bitsandbytes": ["0.41.1", "0.44.1", "0.45.0", "0.45.5", "0.50.2"],
    "transformers": ["4.42.4", "4.49.0", "4.51.3", "4.57.3", "5.27.1"],
    "peft": ["0.13.2", "0.17.1", "0.22.0"],
    "accelerate": ["1.12.0", "1.16.0"],
    "pydantic": ["2.14.4"],
    "packaging": ["26.4"],
    "lit": ["23.1.8"],
    **{
        name: ["1.0"]
        for name in (
            *("einops", "hjson", "jinja2", "msgpack", "ninja", "nvidia-ml-py", "pip", "psutil"),
            *("py-cpuinfo", "pynvml", "scipy", "tqdm", "wheel"),
        )
    },
}
_SDISTS = {
    # 0.20.1 and 9.0 are releases that the matrix does not list.
    "deepspeed": ["0.14.0", "0.15.4", "0.20.1", "0.20.3", "9.0"],
    "flash-attn": ["1.0.9", "2.8.3"],
    "lit": ["16.0.6"],
    "only-source": ["1.0"],
}


def stock(folder):
    for torch, triton in _TRITON_OF_TORCH.items():
        make_wheel(folder, "torch", torch, [f"triton=={triton}"])
        make_wheel(folder, "triton", triton)
    for name, versions in _WHEELS.items():
        for version in versions:
            make_wheel(folder, name, version)
    for name, versions in _SDISTS.items():
        for version in versions:
            make_sdist(folder, name, version)


class Index(Server):
    def __init__(self, folder):
        super().__init__(_Handler)
        self.folder = folder
        self.password = None
        self.hashes = ["sha256"]
        self.downloads = []
        self.pages = []
        self.serves_ranges = True
        self.ranged_bytes = Counter()
        self.hangs_up_after = None
        # Instead of hanging up, it falls silent until the client does.
        self.stalls = False
        # For a file or project name, statuses or bodies to answer with before the real one.
        self.faults = {}
        # When each release was uploaded, by the start of its files' names.
        self.dates = {}

    @property
    def url(self):
        return f"http://{self.address}/simple"

    def date_of(self, filename):
        date = self.dates.get("-".join(filename.split("-")[:2]))
        return {"upload-time": date} if date else {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        kind, _, name = self.path.strip("/").partition("/")
        expected = "Basic " + base64.b64encode(f"user:{index.password}".encode()).decode()
        if index.password and self.headers.get("Authorization") != expected:
            return self._answer(401)
        if index.faults.get(name):
            fault = index.faults[name].pop(0)
            return self._answer(fault) if isinstance(fault, int) else self._answer(200, fault)
        if kind == "files":
            return self._send_file(name, (index.folder / name).read_bytes())
        index.pages.append(name)
        files = [
            {
                "filename": path.name,
                "url": f"/files/{path.name}",
                "size": path.stat().st_size,
                **index.date_of(path.name),
                "hashes": {
                    kind: hashlib.new(kind, path.read_bytes()).hexdigest() for kind in index.hashes
                },
            }
            for path in sorted(index.folder.iterdir())
            if canonicalize_name(path.name.split("-")[0]) == name
        ]
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": files, "versions": []}
        return self._answer(200 if files else 404, json.dumps(page).encode())

    def _send_file(self, name, data):
        index, wanted = self.server, self.headers.get("Range")
        if not (wanted and index.serves_ranges):
            index.downloads.append(name)
            return self._answer(200, data)
        first, last = (int(end or len(data)) for end in wanted.removeprefix("bytes=").split("-"))
        if first >= len(data):
            return self._answer(416)
        part = data[first : last + 1]
        index.ranged_bytes[name] += len(part)
        return self._answer(206, part, f"bytes {first}-{first + len(part) - 1}/{len(data)}")

    def do_HEAD(self):
        self._answer(405)

    def _answer(self, status, body=b"", content_range=None):
        self.send_response(status)
        if content_range:
            self.send_header("Content-Range", content_range)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body[: self.server.hangs_up_after])
        if self.server.stalls and len(body) > self.server.hangs_up_after:
            self.rfile.read()

    def log_message(self, *arguments):
        pass
