"""Who may ask: checks on the Host, the Origin and the key, before any route."""

import json
import re
import secrets
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from headtrace.callers import caller
from headtrace.server.refusals import Refusal
from headtrace.server.settings import Settings, as_address, is_loopback
from headtrace.server.wire import CALLER_FIELDS

_OPEN = re.compile(r"/|/health|/page/scripts/\w+\.js")  # they hold nothing of any request


class Guard:
    """ASGI middleware that refuses an unknown host, another site's page or a wrong key."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope) if scope["type"] == "http" else None
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers, scope: Scope) -> Refusal | None:
        host, key = headers.get("host", "").lower(), self._settings.api_key
        # A page elsewhere can point its own name at this machine, so names must be known.
        if not self._knows(host):
            message = f"The server does not answer to {host!r}. Start it with --allow-host NAME."
            return Refusal(400, message, "bad_host")
        if (origin := headers.get("origin")) and origin.lower().partition("://")[2] != host:
            return Refusal(403, "Pages of other sites may not call this server.", "bad_origin")
        is_open = not key or _OPEN.fullmatch(scope["path"].removeprefix(scope.get("root_path", "")))
        if not (is_open or _has_key(headers, key or "")):
            message = "The API key is missing or wrong. Send it as: Authorization: Bearer KEY"
            return Refusal(401, message, "invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
        return None

    def _knows(self, host: str) -> bool:
        name = _without_port(host)
        is_named = bool(name) and name in map(_without_port, self._settings.allowed_hosts)
        return is_named or is_loopback(name) or bool(self._settings.api_key and as_address(name))


def identify_caller(request: Request, fields: Mapping[str, Any]) -> None:
    """From here on, this request shares caches only with those of the same key, `user` and `cache_salt`."""
    names = [*map(request.headers.get, ("authorization", "api-key")), *map(fields.get, CALLER_FIELDS)]
    caller.set(sha256(json.dumps(names).encode()).hexdigest())


def _has_key(headers: Headers, key: str) -> bool:
    """Azure's clients send it in a header of its own."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = token if scheme.lower() == "bearer" else "", headers.get("api-key", "")
    return any(secrets.compare_digest(own.strip().encode("latin-1"), key.encode()) for own in given)


def _without_port(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
