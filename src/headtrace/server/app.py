"""The routes."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, RootModel, ValidationError
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse

from headtrace.answering.tracer import Tracer
from headtrace.results.types import with_found_texts
from headtrace.server.answering import Answerer
from headtrace.server.api import responses, text_completions
from headtrace.server.api.completions import complete
from headtrace.server.api.rerank import rerank
from headtrace.server.guard import Guard, identify_caller
from headtrace.server.metrics import Metrics
from headtrace.server.page import routes as page
from headtrace.server.proxy.routes import Proxy
from headtrace.server.refusals import GONE, Refusal, as_object, invalid, json_response, refusal_of
from headtrace.server.reports import Report, Reports
from headtrace.server.settings import GRACE_SECONDS, Settings
from headtrace.server.wire import ChatRequest, PageRequest, RerankRequest, TraceRequest, ViewRequest
from headtrace.server.work import Channel, WorkQueue

Body = TypeVar("Body", bound=BaseModel)
Work = Callable[[Channel], None]
_PAGE_HEADERS = {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


def create_app(tracer: Tracer, settings: Settings | None = None) -> FastAPI:
    """An ASGI application around one tracer. Without `settings.api_key`, serve it on loopback only."""
    settings = settings or Settings()
    queue, answerer = WorkQueue(settings.workers, settings.queue), Answerer(tracer, settings)
    chores = WorkQueue(1, settings.queue)  # need no model, so they must not wait for an answer
    metrics, started = Metrics(lambda: queue.taken), int(time.time())
    reports = Reports(settings, metrics)
    proxy = Proxy(answerer, queue, reports) if settings.upstream is not None else None

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        queue.close()
        chores.close()
        if proxy:
            await proxy.upstream.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan)  # its own pages would load scripts from the network
    app.add_middleware(Guard, settings=settings)
    if proxy:
        proxy.add_routes(app, partial(_body, limit=settings.max_body_bytes))

    @app.exception_handler(HTTPException)
    def no_route(request: Request, error: HTTPException) -> Response:
        message = f"There is no route {request.method} {request.url.path}."
        return Refusal(error.status_code, message, "no_route", headers=dict(error.headers or {})).response()

    def post(path: str, plan: Callable[[bytes, Request], tuple[Work, bool]], line: WorkQueue = queue) -> None:
        """`plan` gives the work for a body, and whether to stream what that sends."""

        async def route(request: Request) -> Response:
            begun = time.monotonic()

            def note(status: int) -> None:
                metrics.requests.labels(path, status).inc()
                metrics.seconds.labels(path).observe(time.monotonic() - begun)

            try:
                content = await _body(request, settings.max_body_bytes)
                identify_caller(request, as_object(content) or {})
                work, streams = plan(content, request)
                events = line.events(request, work)
                if streams:
                    # Until the first event, a failure can still have its own status.
                    stream = _stream(await anext(events), events, note)
                    return EventSourceResponse(stream, sep="\n", ping=0, shutdown_grace_period=GRACE_SECONDS)
                (whole,) = [event async for event in events]
                response = json_response(whole)
            except ClientDisconnect:
                response = Response(status_code=GONE)
            except Exception as error:
                response = refusal_of(error).response()
            note(response.status_code)
            return response

        app.post(path)(route)

    def chat(content: bytes, request: Request) -> tuple[Work, bool]:
        body = _parsed(ChatRequest, content)
        return partial(complete, answerer, [body], reports.of(request)), body.stream

    def text_completion(content: bytes, request: Request) -> tuple[Work, bool]:
        bodies = [_parsed(ChatRequest, chat) for chat in text_completions.as_chats(_fields(content))]
        reshape = text_completions.Reshaper()
        return partial(complete, answerer, bodies, reports.of(request), reshape=reshape), bodies[0].stream

    def respond(content: bytes, request: Request) -> tuple[Work, bool]:
        body = _parsed(ChatRequest, responses.as_chat(fields := _fields(content)))
        reshape = partial(responses.from_chat, fields)
        return partial(complete, answerer, [body], reports.of(request), reshape=reshape), False

    def trace(body: TraceRequest, report: Report, channel: Channel) -> None:
        task = answerer.admit(body.request())
        task.session.interrupt = channel.check
        result = task.run().result
        report(result)
        channel.send(with_found_texts(result, body.conversation.found).model_dump(mode="json"))

    def page_answer(content: bytes, request: Request) -> tuple[Work, bool]:
        return partial(page.answer, answerer, _parsed(PageRequest, content), reports.of(request)), True

    def page_document(content: bytes, request: Request) -> tuple[Work, bool]:
        return partial(page.document, content, request.query_params.get("name", "")), False

    post("/v1/chat/completions", chat)
    post("/v1/completions", text_completion)
    post("/v1/responses", respond)
    post(
        "/v1/trace", lambda body, http: (partial(trace, _parsed(TraceRequest, body), reports.of(http)), False)
    )
    for path in ("/rerank", "/v1/rerank", "/v2/rerank"):
        post(path, lambda content, _: (partial(rerank, answerer, _parsed(RerankRequest, content)), False))
    post("/page/answer", page_answer)
    post("/page/document", page_document, chores)
    post("/page/view", lambda content, _: (partial(page.view, _parsed(ViewRequest, content)), False), chores)

    @app.get("/")
    async def home() -> Response:
        return HTMLResponse(page.home(answerer), headers=_PAGE_HEADERS)

    @app.get("/page/scripts/{name}")
    async def script(name: str) -> Response:
        if name not in page.scripts():
            raise HTTPException(404)
        return Response(page.scripts()[name], media_type="text/javascript", headers=_PAGE_HEADERS)

    @app.get("/health")
    async def health() -> Response:
        if failure := await asyncio.to_thread(reports.record_waiting):
            return json_response({"status": "degraded", "log": failure}, 503)
        return json_response({"status": "ok"})

    model = {"id": tracer.model.name, "object": "model", "created": started, "owned_by": "headtrace"}

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": [model]})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        if name and name not in (tracer.model.name, "headtrace"):
            message = f"There is no model {name!r}. This server has {tracer.model.name!r}."
            return Refusal(404, message, "model_not_found", "model").response()
        return json_response(model) if name else await models()

    @app.get("/metrics")
    async def measured() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _body(request: Request, limit: int) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > limit:
            message = f"The body is larger than the limit of {limit:,} bytes. Send less."
            raise Refusal(413, message, "body_too_large")
    return bytes(content)


def _parsed(shape: type[Body], content: bytes | dict[str, Any]) -> Body:
    try:
        return (
            shape.model_validate_json(content)
            if isinstance(content, bytes)
            else shape.model_validate(content)
        )
    except ValidationError as error:
        raise invalid(error) from None


def _fields(content: bytes) -> dict[str, Any]:
    return _parsed(RootModel[dict[str, Any]], content).root


async def _stream(first: Any, rest: AsyncGenerator[Any], note: Callable[[int], None]) -> AsyncIterator[str]:
    status = GONE
    try:
        async with aclosing(rest):
            yield json.dumps(first)
            async for event in rest:
                yield json.dumps(event)
        status = 200
        yield "[DONE]"
    except ClientDisconnect:
        pass
    except Exception as error:
        # A stream that merely closed would pass for a whole answer.
        refusal = refusal_of(error)
        status = refusal.status
        yield json.dumps(refusal.body)
    finally:
        note(status)
