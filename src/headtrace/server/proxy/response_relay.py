"""An upstream's reply to `/responses`, whole or streamed, passed on with the provenance added."""

from collections.abc import Callable, Iterator

from headtrace.server.deltas import Delta, joined
from headtrace.server.proxy.judged_answer import Exchange, RelayedAnswer
from headtrace.server.sealing import Event, objects, seal_response

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


async def add_to_response(reply: Event, exchange: Exchange) -> None:
    """Change a whole reply in place. Its texts, joined, are the answer."""
    output = objects(reply.get("output"))
    parts = [
        part for item in output if item.get("type") == "message" for part in objects(item.get("content"))
    ]
    places = [(part, name) for part in parts for name in ("text", "refusal") if part.get(name)]
    exchange.forwarded = exchange.forwarded.after(output)
    deltas: list[Delta] = []
    answer = RelayedAnswer(exchange, deltas.append)
    answer.add("\n\n".join(str(part[name]) for part, name in places))
    if places:
        await answer.finish(reply.get("id"))
    if exchange.rewrites and (text := joined(deltas)[0]) != answer.text:
        for at, (part, name) in enumerate(places):  # their annotations counted the earlier text
            part |= {name: "" if at else text, "annotations": [], "logprobs": []}
        if "output_text" in reply:
            reply["output_text"] = text
    if answer.is_withheld or exchange.policy.seals:
        seal_response(reply, answer.is_withheld)
    if answer.result:
        reply["provenance"] = answer.result.model_dump(mode="json")


class ResponseRelay:
    """The last event holds the whole response. Where its text may change, the stream is made anew from it."""

    def __init__(self, exchange: Exchange, send: Callable[[Event], None]) -> None:
        self._exchange, self._send = exchange, send
        self._last: Event | None = None

    @property
    def is_complete(self) -> bool:
        return self._last is not None

    def take(self, event: Event) -> None:
        if event.get("type") in LAST_EVENTS and isinstance(event.get("response"), dict):
            self._last = event
        elif not self._exchange.rewrites:
            self._send(event)

    async def finish(self) -> None:
        assert self._last is not None
        await add_to_response(response := self._last["response"], self._exchange)
        if not self._exchange.rewrites:
            self._send(self._last)
            return
        last = {"type": self._last["type"], "response": response}
        for number, event in enumerate([*events_leading_to(response), last]):
            self._send(event | {"sequence_number": number})

    def close(self) -> None:
        """Nothing is judged before the end."""


def events_leading_to(response: Event) -> Iterator[Event]:
    """The events from which a client puts this response together."""
    begun = {name: value for name, value in response.items() if name not in ("provenance", "output_text")}
    yield {"type": "response.created", "response": begun | {"status": "in_progress", "output": []}}
    for index, item in enumerate(objects(response.get("output"))):
        at, is_message = {"output_index": index}, item.get("type") == "message"
        empty: Event = {"content": []} if is_message else {"arguments": ""} if "arguments" in item else {}
        yield {"type": "response.output_item.added", "item": item | empty} | at
        inside = at | {"item_id": item.get("id")}
        if item.get("type") == "function_call":
            yield {"type": "response.function_call_arguments.delta", "delta": item.get("arguments")} | inside
            called = {name: item.get(name) for name in ("name", "arguments")}
            yield {"type": "response.function_call_arguments.done"} | called | inside
        for number, part in enumerate(objects(item.get("content")) if is_message else ()):
            name, kind = ("refusal", "refusal") if part.get("type") == "refusal" else ("text", "output_text")
            place, text = inside | {"content_index": number}, part.get(name, "")
            yield {"type": "response.content_part.added", "part": part | {name: ""}} | place
            yield {"type": f"response.{kind}.delta", "delta": text, "logprobs": []} | place
            yield {"type": f"response.{kind}.done", name: text, "logprobs": []} | place
            yield {"type": "response.content_part.done", "part": part} | place
        yield {"type": "response.output_item.done", "item": item} | at
