"""Answer a registry's challenge with what `docker login` stored."""

from __future__ import annotations

import base64
import threading
import warnings
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from docker import auth
from docker.errors import DockerException
from docker.utils.config import find_config_file
from requests.utils import parse_dict_header

from envsmith.oci.references import HUB_API

_TIMEOUTS = (10, 30)
_LOGIN_REFUSED = (400, 401, 403)  # OAuth says 400 of a refresh token that has expired.
# A missing helper matters only if a registry refuses, and is then part of that error.
warnings.filterwarnings("ignore", "docker-credential-.* not installed", UserWarning)


@dataclass(frozen=True)
class Credentials:
    """A user's login for one registry."""

    user: str = ""
    password: str = field(default="", repr=False)
    # What some registries give `docker login` in exchange for the password.
    identity_token: str = field(default="", repr=False)
    # Why there are none, if a credential helper failed.
    problem: str = ""

    @property
    def basic(self) -> str | None:
        pair = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        return f"Basic {pair}" if self.password else None


def stored_credentials(address: str) -> Credentials:
    parts = urlsplit(address)
    if parts.password:
        return Credentials(unquote(parts.username or ""), unquote(parts.password))
    registry = auth.INDEX_NAME if address == HUB_API else parts.netloc
    try:
        stored = auth.load_config(find_config_file()).resolve_authconfig(registry) or {}
    except (DockerException, OSError, ValueError, LookupError) as error:
        return Credentials(problem=f"Docker's stored login could not be read: {error}")
    fields = {key.lower(): value or "" for key, value in stored.items()}
    return Credentials(*(fields.get(key, "") for key in ("username", "password", "identitytoken")))


@dataclass(frozen=True)
class Authorization(requests.auth.AuthBase):
    """The Authorization header. It is passed even if empty, or requests would read ~/.netrc."""

    header: str | None

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.header:
            request.headers["Authorization"] = self.header
        return request


class Login:
    """One registry login for all threads, renewed when it has expired or lacks a scope."""

    def __init__(self, address: str, scope: str, session: requests.Session) -> None:
        self.current = Authorization(None)
        self.problem = ""
        self._address, self._session = address, session
        # An ordered set. A challenge need not name any scope.
        self._scopes = {scope: None}
        self._guard = threading.Lock()

    def renew(self, refusal: requests.Response, refused: Authorization) -> None:
        scheme, _, parameters = refusal.headers.get("WWW-Authenticate", "").partition(" ")
        challenge = parse_dict_header(parameters)
        scopes = dict.fromkeys((challenge.get("scope") or "").split())
        with self._guard:
            if self.current is not refused and scopes.keys() <= self._scopes.keys():
                return  # Another thread has just done it.
            credentials = stored_credentials(self._address)
            self.problem = credentials.problem
            if scheme.lower() == "bearer":
                token = self._token(challenge, [*(self._scopes | scopes)], credentials)
                self._scopes |= scopes
                self.current = Authorization(f"Bearer {token}")
            else:
                self.current = Authorization(credentials.basic)

    def _token(self, challenge: dict[str, Any], scopes: list[str], who: Credentials) -> str:
        realm = challenge.get("realm") or ""
        if urlsplit(realm).scheme not in ("https", urlsplit(self._address).scheme):
            raise requests.RequestException(f"the login address {realm!r} is not HTTPS")
        service = {"service": challenge.get("service")}
        if who.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": who.identity_token}
            form = {**service, **grant, "scope": " ".join(scopes), "client_id": "envsmith"}
            # A redirect would carry the form, and the token in it, to any host.
            answer = self._session.post(
                realm, form, auth=Authorization(None), timeout=_TIMEOUTS, allow_redirects=False
            )
        else:
            query = {**service, "scope": scopes}
            basic = Authorization(who.basic)
            answer = self._session.get(realm, params=query, auth=basic, timeout=_TIMEOUTS)
        is_refused = answer.status_code in _LOGIN_REFUSED and (who.password or who.identity_token)
        if is_refused and not any(scope.endswith("push") for scope in scopes):
            # A public image needs no login, so one that has expired must not stand in the way.
            self.problem = f"the stored login was refused with {answer.status_code}"
            return self._token(challenge, scopes, Credentials())
        answer.raise_for_status()
        granted = answer.json()
        token = isinstance(granted, dict) and (granted.get("token") or granted.get("access_token"))
        if not token:
            raise requests.RequestException("the login gave no token")
        return str(token)
