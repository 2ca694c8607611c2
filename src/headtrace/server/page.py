"""The page at `/`, and its two routes. All markup is made here, so the page never counts offsets."""

import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from headtrace.files.documents import document_from
from headtrace.results import Result
from headtrace.results.html import filled, fragment, shell
from headtrace.results.outline import Outline
from headtrace.server.answering import Answerer
from headtrace.server.attention_map import most_attended
from headtrace.server.wire import PageRequest
from headtrace.server.work import Channel


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


@cache
def home(model: str) -> str:
    """The whole page, with its examples, style and script inside it."""
    body = filled(_asset("app.html"), model=model, examples=tomllib.loads(_asset("examples.toml"))["example"])
    return shell("Ask", body, _asset("app.css"), _asset("app.js"), may_fetch=True)


def document(content: bytes, name: str, channel: Channel) -> None:
    """The text of a dropped file. `name` only says whether it is HTML."""
    channel.send({"text": document_from(content, name).text})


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
        self._end = end
        self._channel.send({"html": fragment(result), "tail": ""})


def answer(answerer: Answerer, body: PageRequest, count: Callable[[Result], None], channel: Channel) -> None:
    """Send the markup of the model's answer as it grows, or that of the answer that was given."""
    result, draft, _ = answerer.answer(body, 0, channel, _Growing(channel))
    count(result)
    summary, outline = answerer.tracer.pipeline.profile.summary, Outline(result)
    shift = outline.final.start  # the draft holds no reasoning
    by_span = [
        (span, most_attended(summary, draft, span.start - shift, span.end - shift)) for span in result.spans
    ]
    maps = filled(_asset("heads.html"), by_span=by_span, outline=outline)
    channel.send({"html": fragment(result) + maps, "tail": "", "cut": draft.is_cut_short})
