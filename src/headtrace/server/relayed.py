"""Judge an upstream's answer beside its stream, and say what the client gets of it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import regex
from starlette.requests import ClientDisconnect, Request

from headtrace.answering.following import Follower
from headtrace.answering.grounding import is_ungrounded, unless_flagged, withheld
from headtrace.results import Result
from headtrace.results.types import with_found_texts
from headtrace.server.answering import Answerer
from headtrace.server.completions import Delta, Deltas
from headtrace.server.forwarding import Forwarded
from headtrace.server.own_heads import OwnHeads
from headtrace.server.refusals import Refusal, refusal_of
from headtrace.server.reports import Report
from headtrace.server.work import Channel, WorkQueue
from headtrace.text.documents import check_text
from headtrace.text.reasoning import split_reasoning

Found = TypeVar("Found")
_NEXT_SENTENCE = regex.compile(r"[\p{Sentence_Terminal}\n]\W{0,20}\w")
_PATIENCE = 20  # characters to wait for, after a full stop that ended no sentence


@dataclass(frozen=True)
class Judging:
    """What the answers to one request share."""

    answerer: Answerer
    queue: WorkQueue
    live: asyncio.Semaphore  # the whole server's: an answer that is judged as it grows holds its caches
    http: Request
    forwarded: Forwarded
    report: Report
    own_heads: OwnHeads

    @property
    def holds(self) -> bool:
        """Whether an answer may yet be withheld, so that none of it may be sent early."""
        return self.answerer.settings.on_unsupported == "withhold" or self.forwarded.own.require_context

    @property
    def markers(self) -> bool:
        asked = self.forwarded.own.citation_markers
        is_wanted = self.answerer.settings.citation_markers if asked is None else asked
        return is_wanted and not self.forwarded.is_structured

    @property
    def marks(self) -> bool:
        return self.answerer.settings.on_unsupported == "mark" and not self.forwarded.is_structured

    @property
    def rewrites(self) -> bool:
        """Whether the text waits for its verdicts, and so reaches the client in our deltas."""
        return self.holds or self.markers or self.marks


class RelayedAnswer:
    """One choice of a reply. `send` gets the deltas that we add to the upstream's own."""

    def __init__(self, judging: Judging, send: Callable[[Delta], None]) -> None:
        self._judging, self._send = judging, send
        self.text, self.reasoning = "", ""
        self.calls_tools = self.is_withheld = False
        self.provenance: dict[str, Any] | None = None  # once it is finished, unless it only calls tools
        self._follower: Follower | None = None
        self._deltas: Deltas | None = None
        self._numbered = 0
        self._following: asyncio.Task[None] | None = None
        self._judged = self._next_try = 0  # characters
        self._is_live = self._is_over = False
        self._failure: str | None = None

    def grow(self, more: str) -> None:
        """Take more text, and start on the sentences that it ends. This never waits."""
        self.text += more
        is_idle = self._following is None or self._following.done()
        if is_idle and self._is_due():
            self._following = asyncio.create_task(self._follow())

    async def finish(self, reply_id: object) -> None:
        """Send all that is left, with the provenance. No failure of the judging keeps the text back."""
        self._is_over = True
        if self.calls_tools and not split_reasoning(self.text).answer.strip():
            self._added({"content": self.text})
            return
        result = await self._result()
        self.close()
        if result:
            result = with_found_texts(result, self._judging.forwarded.conversation.found)
            self.provenance = result.model_dump(mode="json")
            self._deltas_of().finish(result)
        else:
            model = self._judging.answerer.tracer.model.name
            blank = Result(model=model, question="", answer="", spans=[], documents=[]).model_dump(
                mode="json"
            )
            # The text is put in afterwards, since it may be what could not be read.
            self.provenance = blank | {"answer": self.text, "error": self._failure}
            self._added({"content": self.text[self._deltas_of().sent :]})
            self._added({"provenance": self.provenance})
        named = reply_id if isinstance(reply_id, str) else None
        await asyncio.to_thread(self._judging.report, result or str(self._failure), named)

    def close(self) -> None:
        """Stop judging, and free the model's caches."""
        if self._following:
            self._following.cancel()
        if self._is_live:
            self._judging.live.release()
        self._follower, self._is_live = None, False

    def _is_due(self) -> bool:
        judging = self._judging
        if judging.holds or self._failure or self._is_over or (judging.live.locked() and not self._is_live):
            return False
        if judging.own_heads.are_offered:  # they are read once, when the answer is over
            return False
        return len(self.text) >= self._next_try and bool(_NEXT_SENTENCE.search(self.text, self._judged))

    async def _follow(self) -> None:
        while self._is_due():
            self._is_live = self._is_live or await self._judging.live.acquire()
            text, judged = self.text, None
            try:
                judged = await self._step(Follower.judged, text)
            except Exception as error:
                self._failure = None if _is_full(error) else _cause(error)  # a later step may find room
            if judged:
                self._judged = judged.end
                self._deltas_of().judged(*judged)
            else:
                self._next_try = len(text) + _PATIENCE

    async def _result(self) -> Result | None:
        seconds, result = self._judging.answerer.settings.judge_timeout, None
        try:
            async with asyncio.timeout(seconds):
                if self._following:
                    await self._following
                checkers = self._judging.answerer.tracer.pipeline.checkers
                observed = await self._judging.own_heads.observed(self.text, checkers, seconds / 2)
                while not (result or self._failure):
                    try:
                        result = await self._step(observed.result if observed else Follower.result, self.text)
                    except Refusal as refusal:
                        if not (_is_full(refusal) and self._judging.holds):
                            raise
                        await asyncio.sleep(0.25)  # a crowd must not be a way past the policy
        except TimeoutError:
            self._failure = f"Judging took more than {seconds:g} s. A higher --judge-timeout allows more."
        except ClientDisconnect:
            raise
        except Exception as error:
            self._failure = _cause(error)
        return result and self._enforced(result)

    def _enforced(self, result: Result) -> Result:
        result = result.model_copy(update={"reasoning": result.reasoning or self.reasoning or None})
        if self._judging.forwarded.own.require_context and is_ungrounded(result):
            result = withheld(result)
        elif self._judging.answerer.settings.on_unsupported == "withhold":
            result = unless_flagged(result)
        self.is_withheld = result.abstained
        return result

    async def _step(self, step: Callable[[Follower, str, Callable[[], None]], Found], text: str) -> Found:
        """One turn in the model's queue."""
        judging, follower = self._judging, self._follower
        pipeline, limits = judging.answerer.tracer.pipeline, judging.answerer.settings

        def work(channel: Channel) -> None:
            own = follower or Follower(
                pipeline, judging.forwarded.request(), limits.max_prompt_tokens, limits.max_new_tokens
            )
            channel.send((own, step(own, check_text(text, "The answer"), channel.check)))

        ((self._follower, found),) = [event async for event in judging.queue.events(judging.http, work)]
        self._numbered = judging.forwarded.conversation.numbered
        return found

    def _deltas_of(self) -> Deltas:
        judging = self._judging
        self._deltas = self._deltas or Deltas(self._added, judging.markers, self._numbered, judging.marks)
        return self._deltas

    def _added(self, delta: Delta) -> None:
        """The upstream's own events carry the reasoning and, unless it is rewritten, the text."""
        theirs = {"reasoning_content"} if self._judging.rewrites else {"reasoning_content", "content"}
        if delta := {key: value for key, value in delta.items() if value and key not in theirs}:
            self._send(delta)


def _is_full(error: Exception) -> bool:
    return isinstance(error, Refusal) and error.status == 429


def _cause(error: Exception) -> str:
    if _is_full(error):
        return "The queue for judging is full. A higher --queue lets more answers wait."
    if isinstance(error, ClientDisconnect):
        return "The client left."
    refusal = refusal_of(error)
    if refusal.status == 500:
        return f"Judging failed with {type(error).__name__}. The server's log has the cause."
    return str(refusal)
