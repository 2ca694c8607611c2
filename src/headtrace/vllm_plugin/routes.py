"""The plug-in's part of vLLM's HTTP API. Its routes are under /v1, where vLLM asks for its API key."""

import json
import secrets

from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headtrace.errors import HeadtraceError
from headtrace.vllm_plugin import wire
from headtrace.vllm_plugin.observing import Observer

_GENERATING = ("/v1/chat/completions", "/v1/completions", "/v1/responses")
_BYTES = "application/octet-stream"


def add_routes(app: FastAPI) -> None:
    """They use the `Observer` that is later put into `app.state.headtrace`."""
    app.add_middleware(_Marking)

    @app.get(f"/v1/{wire.PROFILE_ROUTE}")
    async def profile(request: Request) -> Response:
        return Response(_observer(request).model.packed(), media_type=_BYTES)

    @app.post(f"/v1/{wire.OBSERVATION_ROUTE}/{{key}}")
    async def observation(key: str, answered: wire.Answered, request: Request) -> Response:
        try:
            observed = await _observer(request).observe(key, answered)
        except HeadtraceError as error:
            return Response(str(error), wire.UNOBSERVED, media_type="text/plain")
        return Response(wire.pack_observation(observed), media_type=_BYTES)

    @app.post(f"/v1/{wire.OBSERVATION_ROUTE}/{{key}}/release", status_code=204)
    async def release(key: str, request: Request) -> None:
        await _observer(request).engine.call("release", key)


def _observer(request: Request) -> Observer:
    return request.app.state.headtrace


class _Marking:
    """Gives a key to each request that asks for one by a header, which any other server would ignore."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        generates = scope["type"] == "http" and scope["path"].endswith(_GENERATING)
        if not generates or Headers(scope=scope).get(wire.ASKING_HEADER) != wire.PROTOCOL:
            return await self._app(scope, receive, send)
        request, key = Request(scope, receive), secrets.token_hex(16)
        marked = _marked(body := await request.body(), key)
        unread, is_started = [{"type": "http.request", "body": marked or body}], False
        MutableHeaders(scope=scope)["content-length"] = str(len(marked or body))

        async def receive_marked() -> Message:
            message = unread.pop() if unread else await receive()
            if message["type"] == "http.disconnect" and not is_started:  # so nobody will learn the key
                await _observer(request).engine.call("release", key)
            return message

        async def send_with_key(message: Message) -> None:
            nonlocal is_started
            is_started = True
            if message["type"] == "http.response.start" and marked:
                profile = _observer(request).model.digest
                MutableHeaders(scope=message).update({wire.KEY_HEADER: key, wire.PROFILE_HEADER: profile})
            await send(message)

        return await self._app(scope, receive_marked, send_with_key)


def _marked(body: bytes, key: str) -> bytes | None:
    """None for a request with several answers, and for one that vLLM is going to refuse."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or fields.get("n") not in (None, 1) or fields.get("use_beam_search"):
        return None
    return json.dumps(fields | {"kv_transfer_params": {wire.NAME: key}}).encode()
