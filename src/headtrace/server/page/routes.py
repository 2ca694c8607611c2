"""The page at `/`, and its routes. All markup of results is made here, so the page never counts offsets."""

import tomllib
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from headtrace.answering.pipeline import Response
from headtrace.documents.reading import extract
from headtrace.errors import InputError, PromptTooLongError
from headtrace.request import Request
from headtrace.results import Result, printable, support
from headtrace.results.html import filled, fragment, page, shell
from headtrace.results.outline import Outline
from headtrace.results.rendering import Rendering
from headtrace.results.types import shown_documents, with_documents
from headtrace.server.answering import Answerer
from headtrace.server.page import errors, notes
from headtrace.server.page.attention_map import most_attended
from headtrace.server.wire import PageRequest, ViewRequest
from headtrace.server.work import Channel

_ASSETS = files(__package__) / "assets"
_MOST_REDRAWN = 200_000  # characters of documents; laying out more at each sentence would stall the browser


@cache
def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


@cache
def scripts() -> dict[str, str]:
    """The page's ES modules, by their files' names."""
    return {file.name: _asset(f"scripts/{file.name}") for file in (_ASSETS / "scripts").iterdir()}


def home(answerer: Answerer) -> str:
    """The page, with only the controls and the examples that this server can honour."""
    pipeline, settings = answerer.tracer.pipeline, answerer.settings
    is_proxy = settings.upstream is not None
    controls = set() if is_proxy else pipeline.backend.controls
    has_dial = "trust" in controls and pipeline.profile.summary.dial is not None
    examples = tomllib.loads(_asset("examples.toml"))["example"]
    body = filled(
        _asset("app.html"),
        model=answerer.tracer.model.name,
        is_proxy=is_proxy,
        has_dial=has_dial,
        has_focus="focus" in controls,
        limit=settings.max_body_bytes,
        examples=[example for example in examples if has_dial or "dial" not in example],
    )
    return shell("Check an answer", body, _asset("app.css") + _asset("heads.css"), may_fetch=True)


def document(content: bytes, name: str, channel: Channel) -> None:
    """Send a dropped file as the command would read it."""
    errors.check_pdf(content, name)
    try:
        read, warnings = extract(content, name)
    except InputError as error:
        raise errors.of_file(error, name) from None
    if not read.text.strip():
        raise InputError(f"{name} is empty.")
    channel.send({"text": read.text, "title": read.title, "pages": read.pages, "warnings": warnings})


class _Growing:
    """Sends the judged sentences as markup, and the text after them as it is."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._end, self._thought = channel, 0, 0

    def thought(self, reasoning: str) -> None:
        if more := reasoning[self._thought :]:
            self._channel.send({"thought": more, "tail": ""})
            self._thought = len(reasoning)

    def grew(self, text: str) -> None:
        self._channel.send({"tail": text[self._end :]})

    def judged(self, result: Result, end: int) -> None:
        if sum(len(document.text) for document in shown_documents(result)) <= _MOST_REDRAWN:
            self._end = end
            self._channel.send({"html": fragment(result), "tail": ""})


def answer(answerer: Answerer, body: PageRequest, count: Callable[[Result], None], channel: Channel) -> None:
    """Send the model's answer as it grows, or none of a given one, and last the whole view."""
    is_given = bool(body.answer.strip())
    request = _to_check(body) if is_given else body.request()
    try:
        response = (
            _checked(answerer, request, channel)
            if is_given
            else answerer.answer(body, 0, channel, _Growing(channel))
        )
    except PromptTooLongError:
        raise errors.too_long() from None
    count(response.result)
    result = answerer.policy_for(request).shown(response.result)
    summary, outline = answerer.tracer.pipeline.profile.summary, Outline(result)
    shift, tables = outline.final.start, []  # the observation holds no reasoning
    rendering = Rendering(result, shows_faults=False)
    places = ((span.start - shift, span.end - shift) for span in result.spans)
    for span, looks in zip(result.spans, most_attended(summary, response, places), strict=True):
        tables.append(filled(_asset("heads.html"), text=rendering.within(span), looks=looks, outline=outline))
    said = notes.on_controls(result, request, body.unsteered)
    channel.send(_view(result, said, tables) | {"cut": response.is_cut_short})


def _to_check(body: PageRequest) -> Request:
    """Unlike a chat's request, this needs no question."""
    return Request.checked(
        **body.conversation.fields, answer=body.answer, top_k=body.top_k, repair=body.repair
    )


def _checked(answerer: Answerer, request: Request, channel: Channel) -> Response:
    errors.check_length(answerer, request)
    task = answerer.admit(request)
    task.session.interrupt = channel.check
    return task.run()


def view(body: ViewRequest, channel: Channel) -> None:
    """Send the view of a result that the proxy gave."""
    said = [notes.on_requiring(body.result)] if body.require_context else []
    channel.send(_view(with_documents(body.result, body.documents), said))


def _view(result: Result, notes: Sequence[str], beneath: Sequence[Markup] = ()) -> dict[str, Any]:
    """It holds the two files to save, so that saving works even when the server has gone."""
    return {
        "files": {
            "html": page(result, beneath, _asset("heads.css")),
            "json": result.model_dump_json(indent=2),
        },
        "answer": result.answer,
        "can_repair": result.outcome == "flagged" and not result.abstained,
        "is_repaired": bool(result.repairs),
        "brief": {"answer": printable(result.answer), "summary": support.summary(result)},
        "notes": list(map(printable, notes)),
        "html": fragment(result, beneath),
    }
