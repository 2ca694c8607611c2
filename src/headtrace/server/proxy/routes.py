"""The routes that an upstream server answers. They wait for it outside the model's queue."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, get_args

import httpx
from fastapi import FastAPI, Request, Response
from httpx_sse import EventSource
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect

from headtrace.answering.policy_names import POLICIES
from headtrace.server.answering import Answerer
from headtrace.server.guard import identify_caller
from headtrace.server.proxy.chat_relay import ChunkRelay, add_to_completion
from headtrace.server.proxy.forwarding import Forwarded, Route
from headtrace.server.proxy.judged_answer import Exchange
from headtrace.server.proxy.own_heads import OwnHeads
from headtrace.server.proxy.passing import PASSED, check_may_pass, fields_of, passed
from headtrace.server.proxy.response_relay import ResponseRelay, add_to_response
from headtrace.server.proxy.upstream import Upstream, bad_gateway, headers_for_client
from headtrace.server.refusals import GONE, Refusal, as_object, json_response, refusal_of
from headtrace.server.reports import Reports
from headtrace.server.sealing import sealed_error
from headtrace.server.settings import GRACE_SECONDS
from headtrace.server.work import WorkQueue, on_disconnect
from headtrace.vllm_plugin.wire import ServedModel

_MOST_LIVE = 8  # streams that are judged as they grow; any further one is judged when a place is free
_PING_SECONDS = 15  # a comment keeps the connection open while the text is held back
# What comes before a route: in OpenAI's API, and in the three forms of Azure's.
_PREFIXES = ("/v1", "/openai/v1", "/openai", "/openai/deployments/{deployment:path}")
_DONE, _DRAIN_SECONDS = "[DONE]", 0.05


class _Outbox:
    """From the task that talks to the upstream, to the client: one response, and then any events of it."""

    def __init__(self) -> None:
        self.response: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self._events: asyncio.Queue[dict[str, str] | None] = asyncio.Queue()

    def begin_stream(self, headers: dict[str, str]) -> None:
        options: dict[str, Any] = {"sep": "\n", "ping": _PING_SECONDS, "shutdown_grace_period": GRACE_SECONDS}
        self.response.set_result(EventSourceResponse(self._sent(), headers=headers, **options))

    def send(self, event: dict[str, Any] | str) -> None:
        kind = None if isinstance(event, str) or "choices" in event else event.get("type")
        named = {"event": kind} if isinstance(kind, str) else {}  # as the events of /responses are
        self._events.put_nowait(named | {"data": event if isinstance(event, str) else json.dumps(event)})

    def end(self) -> None:
        if not self.response.done():
            self.response.set_result(Response(status_code=GONE))
        self._events.put_nowait(None)

    async def _sent(self) -> AsyncIterator[dict[str, str]]:
        while event := await self._events.get():
            yield event


_Read = Callable[[Request], Awaitable[bytes]]
_Relay = Callable[[bytes, Request, _Outbox], Awaitable[int]]  # gives the status, for the metrics


class Proxy:
    """Stands in front of `settings.upstream`."""

    def __init__(self, answerer: Answerer, queue: WorkQueue, reports: Reports) -> None:
        self._answerer, self._queue, self._reports = answerer, queue, reports
        self.upstream, self._live = Upstream(answerer.settings), asyncio.Semaphore(_MOST_LIVE)
        self._generators: dict[str, ServedModel] = {}  # whose own heads the upstream has offered
        self._running: set[asyncio.Task[Any]] = set()  # the loop itself would let them be collected

    def add_routes(self, app: FastAPI, read: _Read) -> None:
        """Call it first, since the first route that matches a path is used. `read` gives a request's body."""
        relays = {route: partial(self._judge, route) for route in get_args(Route)}
        for route, relay in (relays | {route: partial(self._pass, route) for route in PASSED}).items():
            paths = [route] if route.startswith("/") else [f"{prefix}/{route}" for prefix in _PREFIXES]
            for path in paths:
                app.add_route(path, partial(self._post, paths[0], read, relay), ["POST"])
        for prefix, path in product(_PREFIXES[:-1], ("models", "models/{name:path}")):
            app.add_route(f"{prefix}/{path}", self._models, ["GET"])

    async def _models(self, request: Request) -> Response:
        """One model is looked up in the list, since vLLM and llama.cpp have no route for it."""
        try:
            async with self.upstream.reply("models", request.headers) as reply:
                await reply.aread()
            if not reply.is_success:
                return self._as_it_came(reply)
            listed = _whole(reply)
        except Refusal as refusal:
            return refusal.response()
        if not (name := request.path_params.get("name")):
            return json_response(listed)
        for model in listed.get("data") or ():
            if isinstance(model, dict) and model.get("id") == name:
                return json_response(model)
        message = f"The upstream server lists no model {name!r}. See /v1/models."
        return Refusal(404, message, "model_not_found", "model").response()

    async def _post(self, label: str, read: _Read, relay: _Relay, request: Request) -> Response:
        outbox = _Outbox()
        self._start(self._exchange(label, read, relay, request, outbox))
        return await asyncio.shield(outbox.response)

    async def _exchange(
        self, label: str, read: _Read, relay: _Relay, request: Request, outbox: _Outbox
    ) -> None:
        """All of one request, as a task that the client's leaving cancels."""
        begun, status, watcher = time.monotonic(), GONE, None
        try:
            content = await read(request)
            if task := asyncio.current_task():
                watcher = self._start(on_disconnect(request, task.cancel))
            status = await relay(content, request, outbox)
        except ClientDisconnect:
            pass
        except Exception as error:
            status = (refusal := refusal_of(error)).status
            if outbox.response.done():
                outbox.send(refusal.body)  # a stream that merely closed would pass for a whole answer
            else:
                outbox.response.set_result(refusal.response())
        finally:
            if watcher:
                watcher.cancel()
            self._reports.metrics.requests.labels(label, status).inc()
            self._reports.metrics.seconds.labels(label).observe(time.monotonic() - begun)
            outbox.end()

    async def _pass(self, route: str, content: bytes, request: Request, outbox: _Outbox) -> int:
        check_may_pass(route, policy := POLICIES[self._answerer.settings.on_unsupported]())
        body, model, headers = passed(content, request.headers, request.path_params.get("deployment"))
        async with self.upstream.reply(route, request.headers, body, model, **headers) as reply:
            await reply.aread()
        outbox.response.set_result(self._as_it_came(reply, policy.seals))
        return reply.status_code

    async def _judge(self, route: Route, content: bytes, request: Request, outbox: _Outbox) -> int:
        report, fields = self._reports.of(request), fields_of(content, request.path_params.get("deployment"))
        identify_caller(request, fields)
        forwarded = Forwarded.parsed(route, fields, POLICIES[self._answerer.settings.on_unsupported])
        heads = OwnHeads(self.upstream, self._generators, forwarded, self._answerer.tracer.pipeline)
        exchange = Exchange(
            self._answerer, self._queue, self._live, request, forwarded, report, self.upstream, heads
        )
        return await self._forward(exchange, outbox)

    async def _forward(self, exchange: Exchange, outbox: _Outbox) -> int:
        forwarded, is_response = exchange.forwarded, exchange.forwarded.route == "responses"
        if forwarded.policy.holds:
            await asyncio.to_thread(forwarded.check_can_be_judged)
        seals = forwarded.policy.seals
        body = forwarded.body() if forwarded.top_k is None else await asyncio.to_thread(forwarded.body)
        relay = (ResponseRelay if is_response else ChunkRelay)(exchange, outbox.send)
        model, asking = forwarded.fields.get("model"), exchange.own_heads.asking
        replying = self.upstream.reply(forwarded.route, exchange.http.headers, body, model, **asking)
        try:
            async with replying as reply:
                exchange.own_heads.note(reply.headers)
                if streams := reply.is_success and "text/event-stream" in reply.headers.get(
                    "content-type", ""
                ):
                    outbox.begin_stream(headers_for_client(reply))
                    if failure := await self._pump(reply, relay):
                        outbox.send(sealed_error(failure) if seals else failure)
                        return 502
                else:
                    await reply.aread()
            if streams:
                await relay.finish()
                if not is_response:
                    outbox.send(_DONE)
            elif reply.is_success:
                await (add_to_response if is_response else add_to_completion)(
                    whole := _whole(reply), exchange
                )
                outbox.response.set_result(json_response(whole, reply.status_code, headers_for_client(reply)))
            else:
                outbox.response.set_result(self._as_it_came(reply, seals))
            return reply.status_code
        finally:
            relay.close()
            if exchange.own_heads.are_offered:
                self._start(exchange.own_heads.release())

    async def _pump(self, reply: httpx.Response, relay: ChunkRelay | ResponseRelay) -> dict[str, Any] | None:
        """Relay a stream to its end. Gives the upstream's error event, if it ends with one."""
        async for sent in (events := EventSource(reply).aiter_sse()):
            if sent.data.strip() == _DONE:
                with suppress(TimeoutError, httpx.HTTPError):  # read to its end, the connection can be reused
                    await asyncio.wait_for(anext(events, None), _DRAIN_SECONDS)
                if isinstance(relay, ChunkRelay):
                    return None
                break
            if not sent.data.strip():
                continue
            if (event := as_object(sent.data)) is None:
                raise bad_gateway("sent an event that is not a JSON object. Check --upstream")
            if event.get("error") or event.get("type") == "error":
                if failure := as_object(self.upstream.redacted(sent.data.encode())):
                    return failure
                raise bad_gateway("failed in the middle of its answer. Try again")
            relay.take(event)
        if not relay.is_complete:
            raise bad_gateway("closed its stream before the answer was complete. Try again")
        return None

    def _as_it_came(self, reply: httpx.Response, seals: bool = False) -> Response:
        # An error page of the upstream's must not run as one of ours.
        headers = headers_for_client(reply) | {"Content-Security-Policy": "sandbox"}
        content = reply.content if reply.is_success else self.upstream.redacted(reply.content)
        if (
            seals
            and not reply.is_success
            and (failure := as_object(content))
            and sealed_error(failure) != failure
        ):
            content = json.dumps(sealed_error(failure)).encode()
        return Response(content, reply.status_code, headers, reply.headers.get("content-type"))

    def _start(self, work: Any) -> asyncio.Task[Any]:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        return task


def _whole(reply: httpx.Response) -> dict[str, Any]:
    if (whole := as_object(reply.content)) is None:
        raise bad_gateway("did not answer with a JSON object. Check that --upstream names its OpenAI API")
    return whole
