"""The other server. Nothing that leaves this module holds its address or its key."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import httpx

from headtrace.chat.client import ChatClient, api_url
from headtrace.errors import InputError
from headtrace.server.refusals import Refusal
from headtrace.server.settings import Settings

_SENT_ON = ("traceparent", "tracestate")  # of the client's headers
# How their names begin. The last is Azure's.
_SENT_BACK = ("retry-after", "x-should-retry", "x-ratelimit-", "x-request-id", "apim-request-id")


class Upstream:
    """Relays requests to it, without waiting in a thread."""

    def __init__(self, settings: Settings) -> None:
        url = base_url(settings)
        self._client = client = ChatClient(url, None, settings.upstream_key, settings.upstream_timeout)
        tokens = (value.split()[-1] for value in client.credentials.values())
        # An error may well name Azure's api-version, which is no secret.
        query = url.query.decode() if set(url.params) != {"api-version"} else None
        secrets = filter(None, (*tokens, url.password, query, url.netloc.decode()))
        self._secret = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, secrets))})(?!\w)".encode())
        self._transport = client.async_transport()

    def client(self, model: object) -> ChatClient:
        """For the `model` of a client's request, which may be anything."""
        return replace(self._client, model=model if isinstance(model, str) else None)

    @asynccontextmanager
    async def reply(
        self,
        route: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        model: object = None,
        **own_headers: str,
    ) -> AsyncIterator[httpx.Response]:
        """A reply whose body is still to be read. Leaving early closes the connection, which cancels it."""
        request = self.client(model).request(route, body)
        request.headers.update(
            own_headers | {name: value for name in _SENT_ON if (value := _ascii(headers, name))}
        )
        with self._failing_as_a_gateway():
            reply = await self._transport.handle_async_request(request)
            try:
                if 300 <= reply.status_code < 400:
                    raise bad_gateway("answered with a redirect. Give --upstream its final address")
                yield reply
            finally:
                await reply.aclose()

    def redacted(self, error: bytes) -> bytes:
        """Some servers quote the key that they refuse, or their own address."""
        return self._secret.sub(b"[redacted]", error)

    async def close(self) -> None:
        await self._transport.aclose()

    @contextmanager
    def _failing_as_a_gateway(self) -> Iterator[None]:
        try:
            yield
        except httpx.ConnectTimeout:
            message = "The upstream server did not take the connection in time. Check that it is running."
            raise Refusal(504, message, "upstream_timeout") from None
        except httpx.TimeoutException:
            message = (
                f"The upstream server was silent for {self._client.seconds:g} s. "
                "Try again, or start headtrace with a higher --upstream-timeout."
            )
            raise Refusal(504, message, "upstream_timeout") from None
        except httpx.ConnectError:
            raise bad_gateway("cannot be reached. Check that it is running, and --upstream") from None
        except httpx.HTTPError as error:  # its text may name the host
            raise bad_gateway(f"broke off its reply ({type(error).__name__}). Try again") from None


def base_url(settings: Settings) -> httpx.URL:
    """The address to which routes are added. Raises `InputError` if it, or the key, cannot be used."""
    url = api_url(settings.upstream or "", "--upstream")
    if not re.fullmatch(r"[!-~]*", settings.upstream_key or ""):
        raise InputError("HEADTRACE_UPSTREAM_KEY has a space, or a character beyond ASCII. Copy it again.")
    return url


def bad_gateway(cause: str) -> Refusal:
    """A 502. `cause` follows "The upstream server"."""
    return Refusal(502, f"The upstream server {cause}.", "upstream_error")


def headers_for_client(reply: httpx.Response) -> dict[str, str]:
    """Those by which clients pace their retries. Others could name the server, or set a cookie."""
    names = [name for name in reply.headers if name.startswith(_SENT_BACK)]
    return {name: value for name in names if (value := _ascii(reply.headers, name))}


def _ascii(headers: Mapping[str, str], name: str) -> str | None:
    return value if (value := headers.get(name, "")).isascii() else None
