"""Requests to one repository of a registry: logins, retries and their errors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from http.cookiejar import DefaultCookiePolicy
from typing import TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from requests.exceptions import ChunkedEncodingError

from envsmith.errors import UnfinishedError
from envsmith.findings import Finding, finding
from envsmith.oci.image import INDEX_TYPES, MANIFEST_TYPES, hex_of
from envsmith.oci.layers import digest_of
from envsmith.oci.login import Authorization, Login
from envsmith.oci.references import Reference, is_loopback
from envsmith.secrets.redaction import redact
from envsmith.sources.http import new_session, retried, unless_absent
from envsmith.sources.selection import Sources

_TIMEOUTS = (4, 30)
# The first also bounds each write. After the last one, a registry may hash the whole layer.
_UPLOAD_TIMEOUTS = (120, 900)
_LONGEST_PAUSE = 30
_LOGINS_FOR_A_REQUEST = 2
_LARGEST_DOCUMENT = 16 << 20
_ACCEPT = {"Accept": ", ".join((*INDEX_TYPES, *MANIFEST_TYPES))}
_BROKEN_CONNECTION = (requests.ConnectionError, requests.Timeout, ChunkedEncodingError)
T = TypeVar("T")


class RegistryUnreachableError(UnfinishedError):
    """The registry gave no answer at all."""


class RegistryRefusedError(UnfinishedError):
    """The registry answered with an HTTP error."""

    def __init__(self, first: Finding, status: int) -> None:
        super().__init__(first)
        self.status = status


class Repository:
    """A client for one repository of a registry. A refusal is reported under `cause`."""

    def __init__(self, address: str, name: str, cause: str, *, actions: str = "pull") -> None:
        self.name, self._cause = name, cause
        self.address = redact(address)
        self._session = new_session()
        # Harbor asks for a CSRF token of any request that has its session's cookie.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        # Like Docker, never ask a proxy for this machine's own registry.
        self._session.trust_env = not is_loopback(urlsplit(self.address).netloc)
        self._login = Login(address, f"repository:{name}:{actions}", self._session)
        self._has_answered = False

    @classmethod
    def for_reading(cls, reference: Reference, sources: Sources) -> Repository:
        mirror = sources.mirrors.get("dockerhub") if reference.is_on_docker_hub else None
        address = (mirror or reference.address).rstrip("/")
        return cls(address, reference.repository, "base-unavailable")

    def request(
        self,
        method: str,
        location: str,
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        body: bytes | Iterable[bytes] | None = None,
        stream: bool = False,
    ) -> requests.Response:
        """`location` is relative to the repository. A body is iterated again if it is refused."""
        self._settle_scheme()
        url = urljoin(f"{self.address}/v2/{self.name}/", location)
        # An upload may be handed to a storage service, which must not see the login.
        is_ours = _origin(url) == _origin(self.address)
        for logins_left in range(_LOGINS_FOR_A_REQUEST, -1, -1):
            authorization = self._login.current if is_ours else Authorization(None)
            response = self._session.request(
                method,
                url,
                params=query,
                headers=headers,
                data=body,
                auth=authorization,
                stream=stream,
                timeout=_TIMEOUTS if body is None else _UPLOAD_TIMEOUTS,
            )
            self._has_answered = True
            if response.ok:
                return response
            response.content  # noqa: B018  # It says why, and reading it frees the connection.
            is_our_challenge = is_ours and _origin(response.url) == _origin(self.address)
            if response.status_code != requests.codes.unauthorized or not is_our_challenge:
                break
            if logins_left:
                self._login.renew(response, authorization)
        raise requests.HTTPError(response=response)

    def _settle_scheme(self) -> None:
        """A registry on this machine is taken to have no TLS, until it refuses plain HTTP."""
        if self._has_answered or not self.address.startswith("http:") or self._session.trust_env:
            return
        try:
            url = f"{self.address}/v2/"
            answer = self._session.get(url, timeout=_TIMEOUTS, allow_redirects=False)
            wants_tls = answer.status_code == requests.codes.bad_request
        except requests.ConnectionError as error:
            wants_tls = "Connection aborted" in str(error)
        if wants_tls:
            self.address = self.address.replace("http:", "https:", 1)

    def manifest(self, tag_or_digest: str) -> bytes:
        location = f"manifests/{tag_or_digest}"
        return self._read(tag_or_digest, lambda: self._small(location, _ACCEPT))

    def find_manifest(self, tag_or_digest: str) -> bytes | None:
        get = partial(self._small, f"manifests/{tag_or_digest}", _ACCEPT)
        return self._read(tag_or_digest, lambda: unless_absent(get))

    def digest_of_tag(self, tag: str) -> str:
        """Docker Hub counts a GET as a pull, and a HEAD as none."""
        head = partial(self.request, "HEAD", f"manifests/{tag}", headers=_ACCEPT)
        stated = self._read(tag, head).headers.get("Docker-Content-Digest", "")
        is_valid = re.fullmatch(r"sha256:[0-9a-f]{64}", stated)
        return stated if is_valid else digest_of(self.manifest(tag))

    def document(self, digest: str) -> bytes | None:
        """Read a small blob. Return None if it is absent, or does not match its digest."""
        get = partial(self._small, f"blobs/sha256:{hex_of(digest)}", {})
        data = self._read(digest, lambda: unless_absent(get))
        return data if data is not None and digest_of(data) == digest else None

    def get_blob(self, digest: str, headers: Mapping[str, str]) -> requests.Response:
        return self.request("GET", f"blobs/{digest}", headers=headers, stream=True)

    def _read(self, tag_or_digest: str, attempt: Callable[[], T]) -> T:
        separator = "@" if ":" in tag_or_digest else ":"
        return self.with_retries(f"read {self.name}{separator}{tag_or_digest}", attempt)

    def _small(self, location: str, headers: Mapping[str, str]) -> bytes:
        return small_body(self.request("GET", location, headers=headers, stream=True))

    def put_manifest(self, tag_or_digest: str, manifest: bytes, media_type: str) -> None:
        location, headers = f"manifests/{tag_or_digest}", {"Content-Type": media_type}
        put = partial(self.request, "PUT", location, headers=headers, body=manifest)
        self.with_retries(f"push a manifest to {self.name}", put)

    def with_retries(self, doing: str, attempt: Callable[[], T]) -> T:
        """A registry that is busy is tried again. One that never answered is reported at once."""

        def may_reconnect(error: requests.RequestException, _: int) -> bool:
            return self._has_answered and isinstance(error, _BROKEN_CONNECTION)

        failure = partial(self._failure, doing)
        return retried(attempt, failure, longest_pause=_LONGEST_PAUSE, may_reconnect=may_reconnect)

    def _failure(self, doing: str, error: requests.RequestException) -> UnfinishedError:
        message, response = f"cannot {doing} at {self.address}", error.response
        if response is None:
            # An address's query may be a signature.
            evidence = [re.sub(r"\?\S+", "", redact(str(error)))]
            if not isinstance(error, _BROKEN_CONNECTION):
                return UnfinishedError.because(self._cause, message, evidence=evidence)
            fix = "Check the name, the network and any proxy."
            if isinstance(error, requests.exceptions.SSLError):
                fix = (
                    "Name the registry's CA in SSL_CERT_FILE. "
                    "If it has no TLS, list it in ENVSMITH_PLAIN_HTTP."
                )
            return RegistryUnreachableError.because(
                "source-unreachable", f"{message}: the connection failed", fix, evidence=evidence
            )
        evidence = [self._login.problem] if self._login.problem else []
        with suppress(ValueError, LookupError, TypeError):
            evidence += [f"{e['code']}: {e['message']}" for e in response.json()["errors"]]
        advice = "Check the name, and log in with `docker login`."
        if response.status_code == requests.codes.too_many_requests:
            advice = "The rate limit is reached. Wait, or raise it with `docker login`."
        elif response.status_code >= 500:
            advice = "The registry is failing; try again later."
        message += f": it answered {response.status_code}"
        refusal = finding(self._cause, message, fix=advice, evidence=evidence)
        return RegistryRefusedError(refusal, response.status_code)


def small_body(response: requests.Response) -> bytes:
    data = bytearray()
    with response:
        for piece in response.iter_content(1 << 16):
            data += piece
            if len(data) > _LARGEST_DOCUMENT:
                raise requests.RequestException(f"the answer is over {_LARGEST_DOCUMENT >> 20} MB")
    return bytes(data)


def current_digest(reference: Reference, sources: Sources) -> str:
    repository = Repository.for_reading(reference, sources)
    return reference.digest or repository.digest_of_tag(reference.tag)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
