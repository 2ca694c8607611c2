"""Judge one answer of an upstream's beside its stream, and pass on what the policy allows."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import regex
from starlette.requests import ClientDisconnect, Request

from headtrace.answering.judging import Judging
from headtrace.answering.narrowing import WithinLimits
from headtrace.answering.policy import Policy
from headtrace.answering.repair.rewriting import ChatRewriter
from headtrace.answering.repair.rounds import repaired
from headtrace.results import Result
from headtrace.results.types import with_found_texts
from headtrace.server.answering import Answerer
from headtrace.server.deltas import Delta, Deltas
from headtrace.server.proxy.forwarding import Forwarded
from headtrace.server.proxy.own_heads import OwnHeads
from headtrace.server.proxy.upstream import Upstream
from headtrace.server.refusals import cause_of, is_queue_full
from headtrace.server.reports import Report
from headtrace.server.work import Channel, WorkQueue
from headtrace.text.documents import well_formed
from headtrace.text.growing import certain_part
from headtrace.text.reasoning import Split, final_answer

Found = TypeVar("Found")
_NEXT_SENTENCE = regex.compile(r"[\p{Sentence_Terminal}\n]\W{0,20}\w")
_PATIENCE = 20  # characters to wait for, after a full stop that ended no sentence


@dataclass
class Exchange:
    """What the answers to one request share."""

    answerer: Answerer
    queue: WorkQueue
    live: asyncio.Semaphore  # the whole server's: an answer that is judged as it grows holds its caches
    http: Request
    forwarded: Forwarded
    report: Report
    upstream: Upstream
    own_heads: OwnHeads

    @property
    def policy(self) -> Policy:
        return self.forwarded.policy

    @property
    def markers(self) -> bool:
        asked = self.forwarded.own.citation_markers
        is_wanted = self.answerer.settings.citation_markers if asked is None else asked
        return is_wanted and not self.forwarded.is_structured

    @property
    def rewrites(self) -> bool:
        """Whether the text waits for its verdicts, and so reaches the client in our deltas."""
        return self.policy.holds or self.policy.marks or self.markers


class RelayedAnswer:
    """One choice of a reply. `send` gets the deltas that we add to the upstream's own."""

    def __init__(self, exchange: Exchange, send: Callable[[Delta], None], choice: int = 0) -> None:
        self._exchange, self._send, self._choice = exchange, send, choice
        self.reasoning, self.calls_tools = "", False
        self.failure: str | None = None  # why it cannot be checked
        self.result: Result | None = None  # as the client gets it, unless it only calls tools
        self._written, self._echo = "", exchange.forwarded.echo(choice)
        self._judging: tuple[Judging, WithinLimits] | None = None
        self._so_far: Result | None = None
        self._deltas: Deltas | None = None
        self._following: asyncio.Task[None] | None = None
        self._next_try = 0  # characters
        self._is_live = self._is_over = False

    @property
    def text(self) -> str:
        """What the model wrote, without the prompt that it echoed."""
        return well_formed(self._written.removeprefix(self._echo))

    @property
    def is_withheld(self) -> bool:
        return bool(self.result and self.result.abstained)

    @property
    def is_replaced(self) -> bool:
        """Whether it was withheld or repaired. The upstream's tokens and audio then tell another text."""
        return self.is_withheld or bool(self.result and self.result.repairs)

    @property
    def has_reasoning(self) -> bool:
        return bool(self.reasoning or final_answer(self.text).start)

    def add(self, more: str) -> None:
        self._written += more

    def follow(self) -> None:
        """Start on the sentences that have ended. This never waits."""
        if (self._following is None or self._following.done()) and self._is_due():
            self._following = asyncio.create_task(self._follow())

    async def finish(self, reply_id: object) -> None:
        """Send all that is left, with the provenance."""
        self._is_over, policy = True, self._exchange.policy
        if self.calls_tools and not (self.failure or final_answer(self.text).answer.strip()):
            self._added({"content": "" if policy.seals else self.text})
            return
        applied = policy.applied(await self._checked() or self._not_checked())
        self.close()
        self.result = self._writer().finish(applied)
        named = reply_id if isinstance(reply_id, str) else None
        await asyncio.to_thread(self._exchange.report, applied, named)

    def close(self) -> None:
        """Stop judging, and free the model's caches."""
        if self._following:
            self._following.cancel()
        if self._is_live:
            self._exchange.live.release()
        self._judging, self._is_live = None, False

    def _is_due(self) -> bool:
        exchange, judged = self._exchange, len(self._so_far.answer) if self._so_far else 0
        has_place = self._is_live or not exchange.live.locked()
        # The generator's own heads are read once, when the answer is over.
        if exchange.policy.holds or exchange.own_heads.are_offered or self.failure or self._is_over:
            return False
        if not has_place or len(self._written) < self._next_try or self._echo.startswith(self._written):
            return False
        return bool(_NEXT_SENTENCE.search(self._written.removeprefix(self._echo), judged))

    async def _follow(self) -> None:
        while self._is_due():
            self._is_live = self._is_live or await self._exchange.live.acquire()
            text, length, judged = self.text, len(self._written), None
            split = _trimmed(final_answer(text, is_growing=True))
            try:
                judged = await self._step(
                    Judging.feed, text, split._replace(answer=certain_part(split.answer, ()))
                )
            except Exception as error:
                self.failure = None if is_queue_full(error) else _cause(error)  # a later step may find room
            if judged:
                self._so_far = judged.result
                self._writer().judged(*judged)
            else:
                self._next_try = length + _PATIENCE

    async def _checked(self) -> Result | None:
        exchange, seconds = self._exchange, self._exchange.answerer.settings.judge_timeout
        split = _trimmed(final_answer(text := self.text))
        split = split._replace(reasoning=self._all_reasoning(split))
        try:
            async with asyncio.timeout(seconds):
                if self._following:
                    await self._following
                own = await exchange.own_heads.judging(split, self._choice, seconds / 2)
                while not self.failure:
                    try:
                        result = await self._step(Judging.finish, text, split, own)
                        if exchange.policy.repairs and result.outcome == "flagged":
                            result = await self._repaired(result)
                        return with_found_texts(result, exchange.forwarded.conversation(self._choice).found)
                    except Exception as error:
                        if not (is_queue_full(error) and exchange.policy.holds):
                            raise
                        await asyncio.sleep(0.25)  # a crowd must not cost a right answer
        except TimeoutError:
            self.failure = f"Judging took more than {seconds:g} s. A higher --judge-timeout allows more."
        except Exception as error:
            self.failure = cause_of(error)
        return None

    async def _repaired(self, draft: Result) -> Result:
        """The upstream rewrites its contradicted claims."""
        exchange = self._exchange
        client = exchange.upstream.client(exchange.forwarded.fields.get("model"))

        def work(channel: Channel) -> None:
            def check(answer: str) -> Result:
                judging, observing = self._begun()
                observing.interrupt = channel.check
                return judging.finish(answer, _trimmed(final_answer(answer)))

            channel.send(repaired(draft, check, ChatRewriter(client)))

        (result,) = [event async for event in exchange.queue.events(exchange.http, work)]
        return result

    def _not_checked(self) -> Result:
        """Verdicts that the client has had already stand."""
        name, text = self._exchange.answerer.tracer.model.name, self.text
        known = self._so_far or Result(model=name, question="", answer="", spans=[], documents=[], claims=[])
        reasoning = self._all_reasoning(final_answer(text))
        return known.model_copy(update={"answer": text, "reasoning": reasoning, "error": self.failure})

    def _all_reasoning(self, split: Split) -> str | None:
        return "\n\n".join(filter(None, (well_formed(self.reasoning), split.reasoning))) or None

    async def _step(
        self,
        step: Callable[[Judging, str, Split], Found],
        text: str,
        split: Split,
        own: Judging | None = None,
    ) -> Found:
        """One turn in the model's queue."""
        exchange, begun = self._exchange, self._judging

        def work(channel: Channel) -> None:
            judging, observing = begun or self._begun()
            observing.interrupt = channel.check
            channel.send(((judging, observing), step(own or judging, text, split)))

        ((self._judging, found),) = [event async for event in exchange.queue.events(exchange.http, work)]
        return found

    def _begun(self) -> tuple[Judging, WithinLimits]:
        answerer, forwarded = self._exchange.answerer, self._exchange.forwarded
        pipeline, limits, request = (
            answerer.tracer.pipeline,
            answerer.settings,
            forwarded.request(self._choice),
        )
        observing = WithinLimits(pipeline.backend, request, limits.max_prompt_tokens, limits.max_new_tokens)
        if forwarded.unseen:
            observing.narrowed.add("history")
        return Judging(forwarded.judge(pipeline, request), request, observing), observing

    def _writer(self) -> Deltas:
        exchange = self._exchange
        if self._deltas is None:
            numbered = 0 if self.failure else exchange.forwarded.conversation(self._choice).numbered
            self._deltas = Deltas(self._added, exchange.policy, exchange.markers, numbered)
        return self._deltas

    def _added(self, delta: Delta) -> None:
        """The upstream's own events carry the reasoning and, unless it is rewritten, the text."""
        if self._exchange.rewrites and self._echo and self._written.startswith(self._echo):
            self._send({"content": self._echo})
            self._written, self._echo = self._written.removeprefix(self._echo), ""
        theirs = {"reasoning_content"} if self._exchange.rewrites else {"reasoning_content", "content"}
        if delta := {key: value for key, value in delta.items() if value and key not in theirs}:
            self._send(delta)


def _trimmed(split: Split) -> Split:
    answer = split.answer.lstrip()
    return Split(split.reasoning, answer.rstrip(), split.start + len(split.answer) - len(answer))


def _cause(error: Exception) -> str:
    return "The client left." if isinstance(error, ClientDisconnect) else cause_of(error)
