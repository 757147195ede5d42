"""Image references, and asking a registry which digest one stands for."""

from __future__ import annotations

import re
from dataclasses import dataclass

import requests
from docker import auth
from docker.errors import DockerException
from requests.adapters import HTTPAdapter, Retry
from requests.utils import parse_dict_header

from envsmith.errors import UnfinishedError, UsageError
from envsmith.oci.image import INDEX_TYPES, MANIFEST_TYPE
from envsmith.oci.layers import digest_of
from envsmith.sources.http import trusted_certificates
from envsmith.sources.selection import Sources
from envsmith.urls import redact

_HUB_API = "https://registry-1.docker.io"
_ACCEPT = (*INDEX_TYPES, MANIFEST_TYPE, "application/vnd.docker.distribution.manifest.v2+json")
_TIMEOUTS = (4, 15)
# A registry that is busy is tried again; one that cannot be reached is reported at once.
_RETRIES = Retry(
    connect=0,
    read=0,
    status=3,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.5,
    respect_retry_after_header=False,
)
_REFERENCE = re.compile(
    r"(?P<name>(?:[\w.-]+(?::[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    name: str
    tag: str
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Reference:
        match = _REFERENCE.fullmatch(text)
        if match is None:
            message = f"{redact(text)!r} is not an image reference"
            raise UsageError.because("bad-input", message, "Write it as registry/name:tag.")
        return cls(match["name"], match["tag"] or "latest", match["digest"])

    @property
    def is_on_docker_hub(self) -> bool:
        return bool(auth.resolve_repository_name(self.name)[0] == auth.INDEX_NAME)

    def is_allowed(self, sources: Sources) -> bool:
        return "dockerhub" in sources or not self.is_on_docker_hub

    def locate(self, sources: Sources) -> tuple[str, str]:
        """The registry's address and the repository in it, through Docker Hub's mirror if any."""
        registry, repository = auth.resolve_repository_name(self.name)
        if self.is_on_docker_hub:
            address = (sources.mirrors.get("dockerhub") or _HUB_API).rstrip("/")
            return address, repository if "/" in repository else f"library/{repository}"
        is_loopback = re.fullmatch(r"(localhost|127\.[0-9.]+)(:[0-9]+)?", registry)
        return f"{'http' if is_loopback else 'https'}://{registry}", repository

    def pull_name(self, sources: Sources) -> str:
        address, repository = self.locate(sources)
        if address == _HUB_API:
            return self.name
        return f"{redact(address).partition('://')[2]}/{repository}"


class RegistryUnreachableError(UnfinishedError):
    """No answer at all, as opposed to a refusal."""


def current_digest(reference: Reference, sources: Sources) -> str:
    if reference.digest:
        return reference.digest
    address, repository = reference.locate(sources)
    url = f"{address}/v2/{repository}/manifests/{reference.tag}"
    what = f"{reference.name}:{reference.tag} at {redact(address)}"
    try:
        with requests.Session() as session:
            session.verify = trusted_certificates()
            session.headers["Accept"] = ", ".join(_ACCEPT)
            session.mount(address, HTTPAdapter(max_retries=_RETRIES))
            response = session.get(url, timeout=_TIMEOUTS)
            if response.status_code == 401:
                registry = auth.resolve_repository_name(reference.pull_name(sources))[0]
                _log_in(session, response, registry)
                response = session.get(url, timeout=_TIMEOUTS)
            response.raise_for_status()
    except (requests.ConnectionError, requests.Timeout) as error:
        raise RegistryUnreachableError.because(
            "source-unreachable", f"cannot reach {what}", evidence=[redact(str(error))]
        ) from error
    except requests.RequestException as error:
        fix = "Check the name, and `docker login` if the image is private."
        raise UnfinishedError.because(
            "base-unavailable", f"cannot read {what}", fix, evidence=[redact(str(error))]
        ) from error
    return digest_of(response.content)


def _log_in(session: requests.Session, refusal: requests.Response, registry: str) -> None:
    scheme, _, parameters = refusal.headers.get("WWW-Authenticate", "").partition(" ")
    credentials = _stored_credentials(registry)
    if scheme.lower() != "bearer":
        session.auth = credentials
        return
    challenge = parse_dict_header(parameters)
    answer = session.get(
        challenge.pop("realm", ""), params=challenge, auth=credentials, timeout=_TIMEOUTS
    )
    answer.raise_for_status()
    token = answer.json().get("token") or answer.json().get("access_token")
    session.headers["Authorization"] = f"Bearer {token}"


def _stored_credentials(registry: str) -> tuple[str, str] | None:
    """What `docker login` saved for this registry."""
    try:
        stored = auth.load_config().resolve_authconfig(registry) or {}
    except DockerException:
        return None
    fields = {key.lower(): value for key, value in stored.items()}
    return (fields["username"], fields["password"]) if fields.get("password") else None
