"""Ask a model behind OpenAI's API for one JSON object. No error holds its address or its key."""

import json
import re
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import httpx

from headtrace.errors import HeadtraceError, InputError
from headtrace.text.reasoning import final_answer

_VERSION = re.compile(r"/v\d\w*(?:/|$)")
_SECONDS, _REST_SECONDS = 60, 30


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
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return url.copy_with(path=path if _VERSION.search(path) else f"{path}/v1", fragment=None)


@dataclass
class ChatClient:
    """Without a `model`, the server must list exactly one. Threads can share it."""

    url: httpx.URL = field(repr=False)
    model: str | None = None
    key: str | None = field(default=None, repr=False)
    _rests_until: float = field(default=0.0, init=False, repr=False)

    def object_for(self, instructions: str, data: str) -> dict[str, Any]:
        """Only `model` and `messages` are sent, since every other field is refused by some provider."""
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": data}]
        reply = self._reply("chat/completions", {"model": self.name, "messages": messages})
        try:
            text = final_answer(reply["choices"][0]["message"]["content"]).answer
            return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise ChatError("did not reply with the JSON that was asked for") from None

    @property
    def name(self) -> str:
        if self.model is None:
            match self._reply("models"):
                case {"data": [{"id": str(only)}]}:
                    self.model = only
                case _:
                    raise ChatError("does not list exactly one model, so the model must be named")
        return self.model

    def _reply(self, route: str, body: object = None) -> Any:
        url = self.url.copy_with(userinfo=b"", path=f"{self.url.path}/{route}")
        if time.monotonic() < self._rests_until:  # or every claim would wait its full time for a dead server
            raise ChatError("was not asked, since it has just timed out")
        try:
            reply = self._client.request("GET" if body is None else "POST", url, json=body)
            if not reply.is_success:
                raise ChatError(f"answered with the status {reply.status_code}")
            return reply.json()
        except httpx.TimeoutException:
            self._rests_until = time.monotonic() + _REST_SECONDS
            raise ChatError(f"did not answer in {_SECONDS:g} s") from None
        except httpx.HTTPError as error:
            raise ChatError(f"cannot be reached ({type(error).__name__})") from None
        except (ValueError, RecursionError):
            raise ChatError("did not answer with JSON") from None

    @cached_property
    def _client(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        basic = (self.url.username, self.url.password) if self.url.userinfo and not self.key else None
        return httpx.Client(headers=headers, auth=basic, timeout=_SECONDS)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}  # for Ray
