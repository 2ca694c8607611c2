"""Apply a policy to replies in OpenAI's shapes that pass through another's gateway. Any tracer can judge."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headtrace.errors import InputError
from headtrace.integrations.common import not_checked
from headtrace.results import Result
from headtrace.results.types import with_found_texts
from headtrace.server.deltas import Delta, Deltas, joined
from headtrace.server.proxy.forwarding import Forwarded
from headtrace.server.proxy.response_relay import LAST_EVENTS, events_leading_to
from headtrace.server.sealing import Event, objects, seal_choice, seal_completion, seal_response
from headtrace.server.settings import Settings
from headtrace.text.documents import well_formed
from headtrace.text.reasoning import final_answer


@dataclass(frozen=True)
class Checks:
    """Runs a tracer in threads of its own, since the gateway needs the event loop's for its calls."""

    tracer: Any
    timeout: float
    flag_below: float | None = None  # in place of the tracer's own
    _threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(Settings.workers))

    async def result(self, forwarded: Forwarded, choice: int, answer: str) -> Result:
        """Whatever fails gives a result that is not checked, with a cause that a client may read."""
        try:
            work = self._threads.submit(self._traced, forwarded, choice, answer)
            return await asyncio.wait_for(asyncio.wrap_future(work), self.timeout)
        except TimeoutError:
            cause = f"Judging took more than {self.timeout:g} s. A higher timeout allows more."
        except InputError as error:
            cause = str(error)
        except Exception as error:  # whose message may hold the address of the server
            logging.getLogger("headtrace").exception("An answer was not checked: %s", error)
            cause = f"Judging failed with {type(error).__name__}. The gateway's log has the cause."
        return not_checked("", answer, cause)

    def _traced(self, forwarded: Forwarded, choice: int, answer: str) -> Result:
        if not answer.strip():
            raise InputError("The reply has no text.")
        request = forwarded.request(choice)
        given = request.question, request.documents, answer
        options = {"top_k": request.top_k or "auto", "check": request.check, "flag_below": self.flag_below}
        if forwarded.policy.repairs:
            result = self.tracer.repair(*given, **options)
        else:
            result = self.tracer.trace(*given, **options, verify=request.verify)
        return with_found_texts(result, forwarded.conversation(choice).found)


@dataclass
class _Answer:
    text: str = ""
    calls_tools: bool = False


class _Delivered(NamedTuple):
    text: str
    added: Event  # the provenance, unless the answer only calls tools
    is_withheld: bool


class Relay:
    """The reply to one request. It is changed in place, and `on_result` gets each answer's result."""

    def __init__(self, checks: Checks, forwarded: Forwarded, on_result: Callable[[Result], None]) -> None:
        self._checks, self._forwarded, self._on_result = checks, forwarded, on_result
        self._policy, self._is_chat = forwarded.policy, forwarded.route != "completions"
        self._field = "content" if self._is_chat else "text"
        self._markers = bool(forwarded.own.citation_markers) and not forwarded.is_structured
        self._rewrites = self._policy.holds or self._policy.marks or self._markers

    async def whole(self, reply: Event) -> Event:
        """A reply that is not streamed."""
        if self._forwarded.route == "responses":
            return await self._response(reply)
        for choice in self._choices_of(reply):
            self._take(choice, "message", answer := _Answer())
            said = choice["message"] if self._is_chat else choice
            said |= self._ours(await self._delivered(choice["index"], answer))
        return reply

    async def stream(self, events: AsyncIterator[Event]) -> AsyncIterator[Event]:
        """The answer is judged at its end. Until then its text passes only if nothing can change it."""
        if (first := await anext(events, None)) is None:
            return

        async def whole() -> AsyncIterator[Event]:
            yield first
            async for event in events:
                yield event

        # LiteLLM's route for Cursor takes the request of a response, and streams a chat's chunks.
        async for event in (self._chunks if "choices" in first else self._response_events)(whole()):
            yield event

    async def _chunks(self, chunks: AsyncIterable[Event]) -> AsyncIterator[Event]:
        answers, closing, about = defaultdict[int, _Answer](_Answer), list[Event](), {}
        async for chunk in chunks:
            for choice in (choices := self._choices_of(chunk)):
                self._take(choice, "delta", answers[choice["index"]])
            about = {name: chunk.get(name) for name in ("id", "object", "created", "model")}
            # Clients stop reading a choice at its finish_reason, so ours must come before that.
            if closing or any(choice.get("finish_reason") for choice in choices):
                closing.append(chunk)
            else:
                yield chunk
        ours = {}
        for index, answer in answers.items():
            said = self._ours(await self._delivered(index, answer))
            choice = {"index": index} | ({"delta": said} if self._is_chat else {"text": ""} | said)
            ours[index] = about | {"choices": [choice]}
        for chunk in closing:
            for choice in chunk["choices"]:
                if choice.get("finish_reason") and choice["index"] in ours:
                    yield ours.pop(choice["index"])
            yield chunk
        for chunk in ours.values():
            yield chunk

    def _choices_of(self, reply: Event) -> list[Event]:
        if self._policy.holds:
            seal_completion(reply)
        reply["choices"] = [{"index": at} | own for at, own in enumerate(objects(reply.get("choices")))]
        return reply["choices"]

    def _take(self, choice: Event, key: str, answer: _Answer) -> None:
        """Add what a user would see or hear to the answer. If that may be rewritten, take it out."""
        said = choice.setdefault(key, {}) if self._is_chat else choice
        answer.calls_tools |= bool(said.get("tool_calls") or said.get("function_call"))
        for holder, name in ((said, self._field), (said, "refusal"), (said.get("audio") or {}, "transcript")):
            if text := holder.get(name):
                answer.text += text
                holder[name] = "" if self._rewrites else text
        if self._policy.holds:  # no verdict is known yet, so only the calls of tools remain
            seal_choice(choice, key if self._is_chat else None, is_replaced=True, has_reasoning=True)

    def _ours(self, delivered: _Delivered) -> Event:
        return delivered.added | ({self._field: delivered.text} if self._rewrites and delivered.text else {})

    async def _response(self, reply: Event) -> Event:
        output = objects(reply.get("output"))
        messages = [item for item in output if item.get("type") == "message"]
        parts = [part for message in messages for part in objects(message.get("content"))]
        places = [(part, name) for part in parts for name in ("text", "refusal") if part.get(name)]
        self._forwarded = self._forwarded.after(output)
        answer = _Answer("\n\n".join(part[name] for part, name in places), calls_tools=not places)
        delivered = await self._delivered(0, answer)
        if delivered.text != answer.text:
            for at, (part, name) in enumerate(places):  # their annotations counted the earlier text
                part |= {name: "" if at else delivered.text, "annotations": [], "logprobs": []}
            reply.pop("output_text", None)
        if self._policy.holds:
            seal_response(reply, delivered.is_withheld)
        return reply | delivered.added

    async def _response_events(self, events: AsyncIterable[Event]) -> AsyncIterator[Event]:
        """The last event holds the whole response. If its text may change, the stream is made from that."""
        last = None
        async for event in events:
            if event.get("type") in LAST_EVENTS:
                last = event
            elif not self._rewrites:
                yield event
        if last is None:
            raise InputError("The model's stream closed before the answer was complete. Try again.")
        response = await self._response(last["response"])
        if not self._rewrites:
            yield last | {"response": response}
            return
        last = {"type": last["type"], "response": response}
        for at, event in enumerate([*events_leading_to(response), last]):
            yield event | {"sequence_number": at}

    async def _delivered(self, choice: int, answer: _Answer) -> _Delivered:
        forwarded, policy = self._forwarded, self._policy
        echo = echo if answer.text.startswith(echo := forwarded.echo(choice)) else ""
        text = well_formed(answer.text.removeprefix(echo))
        if answer.calls_tools and not final_answer(text).answer.strip():
            return _Delivered("" if policy.holds else answer.text, {}, False)
        self._on_result(applied := policy.applied(await self._checks.result(forwarded, choice, text)))
        if policy.seals:  # a list of repairs quotes the flagged claims
            applied = applied.model_copy(update={"repairs": []})
        deltas: list[Delta] = []
        numbered = 0 if applied.error else forwarded.conversation(choice).numbered
        shown = Deltas(deltas.append, policy, self._markers, numbered).finish(applied)
        provenance = {"provenance": shown.model_dump(mode="json")}
        return _Delivered(echo + joined(deltas)[0], provenance, shown.abstained)
