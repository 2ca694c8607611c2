"""Chat completions in OpenAI's format. A whole message is its stream's deltas, joined."""

import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

from headtrace.results import Result
from headtrace.results.types import with_found_texts
from headtrace.server.answering import Answerer
from headtrace.server.api.logprobs import Logprobs
from headtrace.server.deltas import Delta, Deltas, joined
from headtrace.server.wire import ChatRequest
from headtrace.server.work import Channel


def complete(
    answerer: Answerer,
    bodies: Sequence[ChatRequest],
    count: Callable[[Result, str], None],
    channel: Channel,
    reshape: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> None:
    """Send each chunk of a stream or, for a plain request, one whole completion.

    Several `bodies` differ only in their messages. `reshape` puts what is sent into another route's format.
    """
    model, first = answerer.tracer.model.name, bodies[0]
    about = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
    markers = answerer.settings.citation_markers if first.citation_markers is None else first.citation_markers
    choices, read, written = [], 0, 0
    policy = answerer.policy_for(first.request())

    def send(choices: list[dict[str, Any]], **more: Any) -> None:
        kind = "chat.completion.chunk" if first.stream else "chat.completion"
        channel.send(reshape(about | {"object": kind, "choices": choices} | more))

    def add(
        index: int, said: list[Delta], logprobs: Logprobs, delta: Delta, reason: str | None = None
    ) -> None:
        if first.stream:
            choice = {"index": index, "finish_reason": None}
            if not said:  # apart, since OpenAI's helper would count a new choice's first logprobs twice
                send([choice | {"delta": {"role": "assistant", "content": ""}}])
            tokens = logprobs.up_to(deltas.sent)
            send(
                [
                    choice
                    | {"delta": delta, "finish_reason": reason}
                    | ({"logprobs": {"content": tokens}} if tokens else {})
                ]
            )
        said.append(delta)

    for index, (body, number) in enumerate(product(bodies, range(first.n))):
        said: list[Delta] = []
        logprobs = Logprobs(answerer.tracer.pipeline.backend.prompt_format)
        deltas = Deltas(partial(add, index, said, logprobs), policy, markers, body.conversation.numbered)
        response = answerer.answer(body, number, channel, deltas if body.stream else None, logprobs.chosen)
        result = with_found_texts(response.result, body.conversation.found)
        if result.abstained or result.repairs:  # the tokens are those of the draft
            logprobs.chosen.clear()
        shown = deltas.finish(result)
        add(index, said, logprobs, {}, reason := "length" if response.is_cut_short else "stop")
        count(result, str(about["id"]))
        read += 0 if number else response.prompt_tokens
        written += response.tokens
        tokens = {"content": logprobs.up_to(deltas.sent)} if body.logprobs or body.top_logprobs else None
        choices.append(
            {"index": index, "message": _message(said, shown), "logprobs": tokens, "finish_reason": reason}
        )
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    if not first.stream or first.stream_options.include_usage:
        send([] if first.stream else choices, usage=usage)


def _message(deltas: list[Delta], result: Result) -> dict[str, Any]:
    content, links = joined(deltas)
    said = {"role": "assistant", "content": content, "reasoning_content": result.reasoning}
    return said | {"annotations": links, "provenance": result.model_dump(mode="json")}
