"""An upstream's reply, whole or streamed, passed on with the provenance added."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from headtrace.server.completions import Delta
from headtrace.server.relayed import Judging, RelayedAnswer

Event = dict[str, Any]
_ABOUT = ("id", "object", "created", "model", "system_fingerprint")  # our chunks have the upstream's
_REASONING = ("reasoning_content", "reasoning")  # servers differ on its name
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


async def add_to_completion(reply: Event, judging: Judging) -> None:
    """Change a whole reply of `/chat/completions` or `/completions` in place."""
    is_chat = judging.forwarded.route == "chat/completions"
    for choice in _objects(reply.get("choices")):
        said, key = (choice.get("message"), "content") if is_chat else (choice, "text")
        if not isinstance(said, dict):
            continue
        answer, content, links = await _judged_whole(judging, reply, said, _text(said.get(key)))
        if answer.provenance:
            said["provenance"] = answer.provenance
            if judging.rewrites and content != answer.text:
                said[key] = content
            if answer.is_withheld:
                _drop_traces(choice, said)
            elif links:
                said["annotations"] = [*_objects(said.get("annotations")), *links]


async def add_to_response(reply: Event, judging: Judging) -> None:
    """Change a whole reply of `/responses` in place. Its texts, joined, are the answer."""
    output = _objects(reply.get("output"))
    messages = [item for item in output if item.get("type") == "message"]
    parts = [part for item in messages for part in _objects(item.get("content")) if "text" in part]
    if not parts:
        return
    answer, content, _ = await _judged_whole(judging, reply, {}, _text(parts))
    reply["provenance"] = answer.provenance
    if judging.rewrites and content != answer.text:
        for part in parts:  # their annotations counted the earlier text
            part |= {"text": content if part is parts[0] else "", "annotations": [], "logprobs": []}
        if "output_text" in reply:
            reply["output_text"] = content
    if answer.is_withheld:
        reply["output"] = [item for item in output if item.get("type") != "reasoning"]


async def _judged_whole(
    judging: Judging, reply: Event, said: Event, text: str
) -> tuple[RelayedAnswer, str, list[Event]]:
    """With the text as it is rewritten, and its annotations."""
    deltas: list[Delta] = []
    answer = RelayedAnswer(judging, deltas.append)
    answer.text = text
    _note(answer, said)
    await answer.finish(reply.get("id"))
    links = [link for delta in deltas for link in delta.get("annotations", ())]
    plain = [{key: value for key, value in link.items() if key != "index"} for link in links]
    return answer, "".join(delta.get("content", "") for delta in deltas), plain


class ChunkRelay:
    """Sends each chunk on at once, but for those that close the stream.

    Clients stop at `finish_reason`, and take the usage from the last chunk, so the provenance goes first.
    """

    def __init__(self, judging: Judging, send: Callable[[Event], None]) -> None:
        self._judging, self._send = judging, send
        self._is_chat = judging.forwarded.route == "chat/completions"
        self._key = "content" if self._is_chat else "text"
        self._answers: dict[int, RelayedAnswer] = {}
        self._about: Event = {}
        # While an answer may yet be withheld, the upstream's chunks wait, and ours wait behind them.
        self._held: list[Event] = []
        self._ours: list[Event] = []
        self._closing: list[Event] = []
        self._finished, self._annotated = set[int](), set[int]()

    @property
    def is_complete(self) -> bool:
        """Whether every choice has had its `finish_reason`."""
        return bool(self._answers) and self._finished == self._answers.keys()

    def take(self, event: Event) -> None:
        """Relay one of the upstream's chunks. This never waits."""
        choices = event["choices"] = _objects(event.get("choices"))
        if choices:
            self._about = {name: event[name] for name in _ABOUT if name in event}
        for choice in choices:
            self._read(choice)
        ending = [choice for choice in choices if choice.get("finish_reason")]
        if ending or (not choices and (event.get("usage") or self._closing)):
            if not any(choice not in ending or self._says_more(choice) for choice in choices):
                self._closing.append(event)
                return
            # The last words may come in the closing chunk, and need not wait with it.
            self._closing.append(event | {"choices": list(map(self._end_of, ending))})
            going = [choice | {"finish_reason": None} for choice in choices]
            event = {name: value for name, value in event.items() if name != "usage"} | {"choices": going}
        (self._held.append if self._judging.holds else self._send)(event)

    async def finish(self) -> None:
        """Send the remaining verdicts, and then close the stream as the upstream did."""
        for answer in self._answers.values():
            await answer.finish(self._about.get("id"))
        for choice in (choice for event in self._held for choice in event["choices"]):
            if self._answers[choice.get("index", 0)].is_withheld:
                _drop_traces(choice, self._said(choice))
        for event in (*self._held, *self._ours, *self._closing):
            self._send(event)

    def close(self) -> None:
        for answer in self._answers.values():
            answer.close()

    def _read(self, choice: Event) -> None:
        index, said = choice.get("index", 0), self._said(choice)
        if index not in self._answers:
            self._answers[index] = RelayedAnswer(self._judging, partial(self._add, index))
        _note(answer := self._answers[index], said)
        if text := _text(said.get(self._key)):
            answer.grow(text)
            if self._judging.rewrites:
                said[self._key] = ""
        if said.get("annotations"):
            self._annotated.add(index)
        if choice.get("finish_reason"):
            self._finished.add(index)

    def _add(self, index: int, delta: Delta) -> None:
        if index in self._annotated:  # clients would merge our annotations into the upstream's
            delta.pop("annotations", None)
        own = {"delta": delta} if self._is_chat else {"text": delta.pop("content", "")} | delta
        event = self._about | {"choices": [{"index": index, "finish_reason": None} | own]}
        (self._ours.append if self._judging.holds else self._send)(event)

    def _said(self, choice: Event) -> Event:
        said = choice.get("delta") if self._is_chat else choice
        return said if isinstance(said, dict) else {}

    def _says_more(self, choice: Event) -> bool:
        said = self._said(choice) if self._is_chat else {"text": choice.get("text")}
        return any(value for name, value in said.items() if name != "role") or bool(choice.get("logprobs"))

    def _end_of(self, choice: Event) -> Event:
        nothing: Event = {"delta": {}} if self._is_chat else {"text": ""}
        return {"index": choice.get("index", 0), "finish_reason": choice["finish_reason"]} | nothing


class ResponseRelay:
    """A stream of `/responses`. Its last event holds the whole response, which gets the provenance."""

    def __init__(self, judging: Judging, send: Callable[[Event], None]) -> None:
        self._judging, self._send = judging, send
        self._last: Event | None = None

    @property
    def is_complete(self) -> bool:
        return self._last is not None

    def take(self, event: Event) -> None:
        if event.get("type") in _LAST_EVENTS:
            self._last = event
        else:
            self._send(event)

    async def finish(self) -> None:
        if self._last:
            await add_to_response(self._last.get("response") or {}, self._judging)
            self._send(self._last)

    def close(self) -> None:
        """Nothing is judged before the end."""


def as_object(data: str | bytes) -> Event | None:
    """Parsed JSON, or None unless it is an object."""
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _objects(listed: Any) -> list[Event]:
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def _text(content: Any) -> str:
    """Some servers give content as a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in _objects(content) if isinstance(part.get("text"), str))


def _note(answer: RelayedAnswer, said: Event) -> None:
    answer.reasoning += next(filter(None, (_text(said.get(name)) for name in _REASONING)), "")
    answer.calls_tools |= bool(said.get("tool_calls") or said.get("function_call"))


def _drop_traces(choice: Event, said: Event) -> None:
    """Of a withheld answer. Its reasoning and its tokens would give it away."""
    for name in (*_REASONING, "reasoning_details", "annotations", "audio"):
        said.pop(name, None)
    choice.update({name: None for name in ("logprobs", "token_ids") if name in choice})
