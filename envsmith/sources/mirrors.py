"""Find a locked file on today's mirror, when the address in the lock does not serve it."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from envsmith.errors import UnfinishedError
from envsmith.model.lock import Artifact
from envsmith.model.request import cuda_in_tag
from envsmith.secrets.redaction import redact
from envsmith.sources.http import FileClient
from envsmith.sources.links import Link, release_in
from envsmith.sources.pages import cuda_links, project_links
from envsmith.util.urls import local_path

# How many parts at the end of a file's path are the same on every mirror.
_SHARED_PARTS = {"github": 6, "conda-forge": 2}


def on_a_mirror(file: Artifact, client: FileClient) -> str | None:
    if parts := _SHARED_PARTS.get(file.source):
        tail = urlsplit(file.url).path.split("/")[-parts:]
        urls = ["/".join([redact(client.sources.address(file.source)), *tail])]
    else:
        try:
            listed = (link for link in _listed(file, client) if link.filename == file.filename)
            urls = [link.url for link in listed if link.sha256 in (None, file.sha256)]
        except UnfinishedError:
            return None
    return next((url for url in urls if url != file.url and not local_path(url)), None)


def _listed(file: Artifact, client: FileClient) -> list[Link]:
    release, index = release_in(file.filename), client.sources.chosen_index
    if release is None or file.source == "url":
        return []
    if file.source == "pypi":
        # Only an index that the user chose is asked, since the package's name may be private.
        return (index and project_links(client, index, release[0])) or []
    tags = re.findall(r"/(cu\d{3})/", file.url)
    cuda = cuda_in_tag(tags[-1]) if tags else None
    return cuda_links(client, file.source, cuda, release[0]) if cuda else []
