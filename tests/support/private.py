"""A private server of files on loopback, which takes its token in any of the usual places."""

import base64
import hashlib
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote, unquote, urlsplit

from tests.support.servers import Server


class Private(Server):
    """/[TOKEN/]simple/NAME/ lists /[TOKEN/]files/FILE, with the query that it was asked with."""

    def __init__(self, folder, token):
        super().__init__(_Handler)
        self.folder, self.token = folder, token


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        token, folder = self.server.token, self.server.folder
        url = urlsplit(self.path)
        path = unquote(url.path)
        login = base64.b64decode(self.headers.get("Authorization", " ").split(" ")[1]).decode()
        in_path = path.startswith(f"/{token}/")
        in_query = unquote(url.query).endswith(f"token={token}")
        if not (in_path or in_query or token in login.split(":")):
            return self._answer(401)
        kind, _, name = path.removeprefix(f"/{token}" * in_path).strip("/").partition("/")
        if kind == "files":
            file = folder / name
            return self._answer(200, file.read_bytes()) if file.is_file() else self._answer(404)
        root = f"/{quote(token, safe='')}" * in_path
        query = f"?{url.query}" * in_query
        anchors = [
            f'<a href="{root}/files/{file.name}{query}#sha256={_sha256(file)}">{file.name}</a>'
            for file in folder.glob(f"{name.replace('-', '_')}*.whl")
        ]
        return self._answer(200 if anchors else 404, "\n".join(anchors).encode())

    def do_HEAD(self):
        self._answer(405)

    def _answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("WWW-Authenticate", "Basic")
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()
