"""An upstream's chat or text completion, whole or streamed, passed on with the provenance added."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from headtrace.server.deltas import Delta, joined
from headtrace.server.proxy.judged_answer import Exchange, RelayedAnswer
from headtrace.server.sealing import Event, objects, seal_choice, seal_completion

_ABOUT = ("id", "object", "created", "model", "system_fingerprint")  # our chunks have the upstream's
_REASONING = ("reasoning_content", "reasoning")  # servers differ on its name


class _Choice:
    """Finds what a user would see or hear of one choice, and writes it back to the same field."""

    def __init__(
        self, exchange: Exchange, index: int, key: str | None, send: Callable[[Delta], None]
    ) -> None:
        """`key` names a chat's message or delta."""
        self.answer = RelayedAnswer(exchange, send, index)
        self.is_annotated = self._has_audio = False
        self._exchange, self._key = exchange, key
        self._fields: list[str] = []  # that have had text, in order

    def said_in(self, choice: Event) -> Event:
        said = choice.get(self._key) if self._key else choice
        return said if isinstance(said, dict) else {}

    def read(self, choice: Event) -> None:
        """If the text is to be rewritten, this takes it out."""
        answer, said = self.answer, self.said_in(choice)
        answer.reasoning += next(filter(None, (_text(said.get(name)) for name in _REASONING)), "")
        answer.calls_tools |= bool(said.get("tool_calls") or said.get("function_call"))
        self.is_annotated |= bool(said.get("annotations"))
        self._has_audio |= bool(audio := said.get("audio"))
        spoken = audio if isinstance(audio, dict) else {}
        places = (
            [(said, "content"), (said, "refusal"), (spoken, "transcript")] if self._key else [(said, "text")]
        )
        for holder, name in places:
            if not (value := holder.get(name)):
                continue
            if not isinstance(value, str | list):
                answer.failure = f"The upstream's {name} is not text."
            if text := _text(value):
                answer.add("\n\n" * (self._fields[-1:] not in ([], [name])) + text)
                self._fields.append(name)
            if self._exchange.rewrites and (text or self._exchange.policy.seals):
                holder[name] = ""

    async def finish(self, reply_id: object) -> None:
        if self._has_audio and not self._fields:
            self.answer.failure = "The upstream's audio has no transcript."
        await self.answer.finish(reply_id)

    def seal(self, choice: Event) -> None:
        if self.answer.is_replaced or self._exchange.policy.seals:
            seal_choice(choice, self._key, self.answer.is_replaced, self.answer.has_reasoning)

    def write(self, said: Event, text: str) -> None:
        field = "content" if self.answer.is_replaced or not self._fields else self._fields[0]
        holder = said.setdefault("audio", {}) if field == "transcript" else said
        holder[field if self._key else "text"] = text


async def add_to_completion(reply: Event, exchange: Exchange) -> None:
    """Change a whole reply of `/chat/completions` or `/completions` in place."""
    key, is_replaced = "message" if exchange.forwarded.route == "chat/completions" else None, False
    reply["choices"] = objects(reply.get("choices"))
    for at, choice in enumerate(reply["choices"]):
        deltas: list[Delta] = []
        (own := _Choice(exchange, _index(choice, at), key, deltas.append)).read(emptied := deepcopy(choice))
        await own.finish(reply.get("id"))
        text, links = joined(deltas)
        if is_rewritten := exchange.policy.seals or (exchange.rewrites and text != own.answer.text):
            choice |= emptied
            own.seal(choice)
        said = own.said_in(choice)
        if is_rewritten and text:
            own.write(said, text)
        if links:
            said["annotations"] = [*objects(said.get("annotations")), *links]
        if own.answer.result:
            said["provenance"] = own.answer.result.model_dump(mode="json")
        is_replaced |= own.answer.is_replaced
    if is_replaced or exchange.policy.seals:
        seal_completion(reply)


class ChunkRelay:
    """Sends each chunk on at once, but for those that close the stream.

    Clients stop at `finish_reason`, and take the usage from the last chunk, so the provenance goes first.
    """

    def __init__(self, exchange: Exchange, send: Callable[[Event], None]) -> None:
        self._exchange, self._send = exchange, send
        self._key = "delta" if exchange.forwarded.route == "chat/completions" else None
        self._choices: dict[int, _Choice] = {}
        self._about: Event = {}
        # While an answer may yet be withheld, the upstream's chunks wait, and ours wait behind them.
        self._held: list[Event] = []
        self._ours: list[tuple[int, Delta]] = []
        self._closing: list[Event] = []
        self._finished = set[int]()

    @property
    def is_complete(self) -> bool:
        """Whether every choice has had its `finish_reason`."""
        return bool(self._choices) and self._finished == self._choices.keys()

    def take(self, event: Event) -> None:
        """Relay one of the upstream's chunks. This never waits."""
        choices = event["choices"] = objects(event.get("choices"))
        if choices:  # Azure's notes from its content filter leave these fields empty
            self._about |= {name: event[name] for name in _ABOUT if event.get(name)}
        is_late = bool(choices) and self._finished.issuperset(map(_index, choices))  # as LiteLLM's usage is
        for choice in choices:
            self._read(choice)
        ending = [choice for choice in choices if choice.get("finish_reason")]
        if ending or is_late or (not choices and (event.get("usage") or self._closing)):
            if not any(self._says_more(own) or _index(own) not in self._finished for own in choices):
                self._closing.append(event)
                return
            # The last words may come in the closing chunk, and need not wait with it.
            self._closing.append(event | {"choices": list(map(self._end_of, ending))})
            going = [choice | {"finish_reason": None} for choice in choices]
            event = {name: value for name, value in event.items() if name != "usage"} | {"choices": going}
        (self._held.append if self._exchange.policy.holds else self._send)(event)

    async def finish(self) -> None:
        """Send the remaining verdicts, and then close the stream as the upstream did."""
        for own in self._choices.values():
            await own.finish(self._about.get("id"))
        if self._exchange.policy.seals or any(own.answer.is_replaced for own in self._choices.values()):
            for event in (*self._held, *self._closing):
                seal_completion(event)
                for choice in event["choices"]:
                    self._choices[_index(choice)].seal(choice)
        for event in (*self._held, *(self._chunk(*own) for own in self._ours), *self._closing):
            self._send(event)

    def close(self) -> None:
        for own in self._choices.values():
            own.answer.close()

    def _read(self, choice: Event) -> None:
        if (index := _index(choice)) not in self._choices:
            self._choices[index] = _Choice(self._exchange, index, self._key, partial(self._add, index))
        self._choices[index].read(choice)
        self._choices[index].answer.follow()
        if choice.get("finish_reason"):
            self._finished.add(index)

    def _add(self, index: int, delta: Delta) -> None:
        if self._exchange.policy.holds:
            self._ours.append((index, delta))
        else:
            self._send(self._chunk(index, delta))

    def _chunk(self, index: int, delta: Delta) -> Event:
        own, text = self._choices[index], delta.pop("content", "")
        if own.is_annotated and not own.answer.is_replaced:  # clients would merge ours into the upstream's
            delta.pop("annotations", None)
        if text or not self._key:
            own.write(delta, text)
        said = {self._key: delta} if self._key else delta
        return self._about | {"choices": [{"index": index, "finish_reason": None} | said]}

    def _says_more(self, choice: Event) -> bool:
        said = self._choices[_index(choice)].said_in(choice) if self._key else {"text": choice.get("text")}
        return any(value for name, value in said.items() if name != "role") or bool(choice.get("logprobs"))

    def _end_of(self, choice: Event) -> Event:
        nothing: Event = {"delta": {}} if self._key else {"text": ""}
        return {"index": _index(choice), "finish_reason": choice["finish_reason"]} | nothing


def _index(choice: Event, default: int = 0) -> int:
    return index if isinstance(index := choice.get("index"), int) else default


def _text(content: Any) -> str:
    """Some servers give content as a list of parts."""
    if isinstance(content, str):
        return content
    parts = (
        (part.get("text") if isinstance(part, dict) else part for part in content)
        if isinstance(content, list)
        else ()
    )
    return "".join(part for part in parts if isinstance(part, str))
