"""Reach a model behind OpenAI's API or Azure's form of it. No error holds its address or its key."""

import json
import re
import time
from base64 import b64encode
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from headtrace.errors import HeadtraceError, InputError
from headtrace.text.reasoning import final_answer

_VERSION = re.compile(r"/v\d\w*(?:/|$)")
_PASTED_ROUTE = re.compile(r"/(?:chat/completions|completions|responses)$")
# Azure's dated API has these routes under a deployment, and all others beside the deployments.
_DEPLOYED = ("chat/completions", "completions", "embeddings", "audio/", "images/")
_AZURE = re.compile(r"(?P<root>.*/openai)(?:/deployments/(?P<deployment>[^/]+))?")
_DEPLOYMENT = re.compile(r"\w[\w.()-]*", re.ASCII)  # it goes into a path, and must not lead to another route
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=4)  # servers close idle connections at 5 s
_CONNECT_SECONDS, _REST_SECONDS = 10, 30


class ChatError(HeadtraceError):
    """The other model gave no usable reply. The message follows its name, as in "The reviewer ..."."""


def api_url(address: str, option: str) -> httpx.URL:
    """The address to which routes are added. `option` is its name in an error."""
    try:
        url = httpx.URL(address.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InputError(f"{option} is not an HTTP address. Give one such as http://127.0.0.1:11434/v1.")
    path = _PASTED_ROUTE.sub("", url.path.rstrip("/"))
    if "api-version" in url.params:
        path = path or "/openai"
    elif _deployment_in(path):
        raise InputError(f"{option} names a deployment of Azure's. End it with ?api-version=2024-10-21.")
    elif not _VERSION.search(path):
        path += "/v1"
    return url.copy_with(path=path, fragment=None)


@dataclass
class ChatClient:
    """Without a `model`, the server must list exactly one. Threads can share it.

    Its requests go to a bare transport, since httpx's client would log the address and keep cookies.
    """

    url: httpx.URL = field(repr=False)  # from `api_url`
    model: str | None = None
    key: str | None = field(default=None, repr=False)
    _rests_until: float = field(default=0.0, init=False, repr=False)
    seconds: float = 60  # that the server may be silent

    def object_for(self, instructions: str, data: str) -> dict[str, Any]:
        """Only `model` and `messages` are sent, since every other field is refused by some provider."""
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": data}]
        body = json.dumps({"model": self.name, "messages": messages}).encode()
        reply = self._reply("chat/completions", body)
        try:
            text = final_answer(reply["choices"][0]["message"]["content"]).answer
            return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise ChatError("did not reply with the JSON that was asked for") from None

    @property
    def name(self) -> str:
        self.model = self.model or _deployment_in(self.url.path)
        if self.model is None:
            match self._reply("models"):
                case {"data": [{"id": str(only)}]}:
                    self.model = only
                case _:
                    raise ChatError("does not list exactly one model, so the model must be named")
        return self.model

    def request(self, route: str, body: bytes | None = None) -> httpx.Request:
        """A GET, or with a body a POST. A route that begins with a slash lies beside the API's version."""
        timeout = httpx.Timeout(self.seconds, connect=min(self.seconds, _CONNECT_SECONDS))
        return httpx.Request(
            "GET" if body is None else "POST",
            self.url.copy_with(userinfo=b"", path=self._path_of(route)),
            headers={"Content-Type": "application/json", "User-Agent": "headtrace"} | self.credentials,
            content=body,
            extensions={"timeout": timeout.as_dict()},
        )

    @property
    def credentials(self) -> dict[str, str]:
        """The header with the key, or else with the user and password in the address."""
        if self.key:
            return {"api-key": self.key} if self._is_dated else {"Authorization": f"Bearer {self.key}"}
        basic = b64encode(f"{self.url.username}:{self.url.password}".encode()).decode()
        return {"Authorization": f"Basic {basic}"} if self.url.userinfo else {}

    def async_transport(self) -> httpx.AsyncHTTPTransport:
        """A new one, which the caller closes."""
        return httpx.AsyncHTTPTransport(proxy=self._proxy, limits=_LIMITS)

    @property
    def _is_dated(self) -> bool:
        """Whether it is Azure's API with dated versions. Its later one, under /openai/v1, is as OpenAI's."""
        root = self.url.path.partition("/deployments/")[0]
        return "api-version" in self.url.params and not _VERSION.search(root[root.rfind("/") :])

    @property
    def _proxy(self) -> str | None:
        is_direct = _LOOPBACK.fullmatch(self.url.host) or proxy_bypass(self.url.host)
        proxy = None if is_direct else getproxies().get(self.url.scheme)
        return proxy and (proxy if "://" in proxy else f"http://{proxy}")

    def _path_of(self, route: str) -> str:
        if route.startswith("/"):
            return re.sub(r"/v\d\w*$", "", self.url.path) + route
        if not (azure := self._is_dated and _AZURE.fullmatch(self.url.path)):
            return f"{self.url.path}/{route}"
        if not route.startswith(_DEPLOYED):
            return f"{azure['root']}/{route}"
        if not _DEPLOYMENT.fullmatch(deployment := azure["deployment"] or self.model or ""):
            raise InputError("model must name a deployment of Azure's, such as gpt-4o.")
        return f"{azure['root']}/deployments/{deployment}/{route}"

    def _reply(self, route: str, body: bytes | None = None) -> Any:
        if time.monotonic() < self._rests_until:  # or every claim would wait its full time for a dead server
            raise ChatError("was not asked, since it has just timed out")
        try:
            with closing(_transport(self._proxy).handle_request(self.request(route, body))) as reply:
                if not reply.is_success:
                    raise ChatError(f"answered with the status {reply.status_code}")
                return json.loads(reply.read())
        except InputError:
            raise ChatError("is Azure's, so its model must name a deployment") from None
        except httpx.TimeoutException:
            self._rests_until = time.monotonic() + _REST_SECONDS
            raise ChatError(f"did not answer in {self.seconds:g} s") from None
        except httpx.HTTPError as error:
            raise ChatError(f"cannot be reached ({type(error).__name__})") from None
        except (ValueError, RecursionError):
            raise ChatError("did not answer with JSON") from None


def _deployment_in(path: str) -> str | None:
    return azure["deployment"] if (azure := _AZURE.fullmatch(path)) else None


@cache
def _transport(proxy: str | None) -> httpx.HTTPTransport:
    return httpx.HTTPTransport(proxy=proxy, limits=_LIMITS)
