"""Put requests to the pipeline within the server's limits, and pass an answer on as it grows."""

from dataclasses import dataclass, replace
from typing import Protocol

from headtrace.answering.judging import Judged
from headtrace.answering.pipeline import Response, Task
from headtrace.answering.policy import Policy
from headtrace.answering.policy_names import POLICIES
from headtrace.answering.tracer import Tracer
from headtrace.backends.protocols import Written
from headtrace.decoding import Chosen
from headtrace.errors import InputError, PromptTooLongError
from headtrace.request import Request
from headtrace.results import Result
from headtrace.server.refusals import cause_of
from headtrace.server.settings import Settings
from headtrace.server.wire import ChatRequest
from headtrace.server.work import Channel

_DEFAULT_NEW_TOKENS = 256
_LONGEST_TOKEN = 30  # characters, on average; past this a text is refused without tokenising it


class Listener(Protocol):
    """Hears of an answer while it is written."""

    def thought(self, reasoning: str) -> None:
        """All of the reasoning that is certain so far."""

    def grew(self, text: str) -> None:
        """All of the answer that is certain so far."""

    def judged(self, result: Result, end: int) -> None:
        """The sentences up to `end` are over, and `result` has their verdicts."""


@dataclass(frozen=True)
class Answerer:
    """A tracer behind the server's limits."""

    tracer: Tracer
    settings: Settings

    def policy_for(self, request: Request) -> Policy:
        """The operator's, unless the answer is the caller's own text."""
        kind = POLICIES[self.settings.on_unsupported] if request.answer is None else Policy
        return kind(request.require_context, request.repair)

    def admit(self, request: Request, in_parts: bool = False) -> Task:
        """Refuse what is too long. With `top_k`, only the chosen passages count."""
        limits, window = self.settings, self.tracer.model.window
        request = replace(request, most_tokens=limits.max_prompt_tokens)
        # An answer that was written here is not lost to a failure of the judge. A given one gets the error.
        on_failure = cause_of if request.answer is None else None
        task = Task(self.tracer.pipeline, request, self.policy_for(request), on_failure)
        most = min(limits.max_prompt_tokens, window) if window and not in_parts else limits.max_prompt_tokens
        session, answer = task.session, task.session.request.answer or ""  # without its reasoning
        texts = [request.system or "", request.question, answer, *(text for _, text in request.history)]
        for document in session.request.documents:
            texts += [document.text, document.title or ""]
        if (size := sum(map(len, texts))) > _LONGEST_TOKEN * most:
            raise PromptTooLongError(
                f"It has {size:,} characters, and the limit is {most:,} tokens. Send less, or set top_k."
            )
        if (length := len(session.prompt.ids)) > most:
            raise PromptTooLongError(
                f"It has {length:,} tokens, and the limit is {most:,}. Send less, or set top_k."
            )
        if len(session.backend.prompt_format.answer(session.prompt, answer).ids) > limits.max_new_tokens:
            raise InputError(
                f"The answer has more than the {limits.max_new_tokens} tokens that this server allows."
            )
        return task

    def answer(
        self,
        body: ChatRequest,
        choice: int,
        channel: Channel,
        listener: Listener | None,
        chosen: list[Chosen] | None = None,
    ) -> Response:
        """`max_tokens` is cut to the server's limit and to what the window leaves."""
        most, window = self.settings.max_new_tokens, self.tracer.model.window
        task = self.admit(body.request(choice))
        session = task.session
        room = window - max(len(session.prompt.ids), len(session.writing_prompt.ids)) if window else most
        asked = body.max_completion_tokens or body.max_tokens or _DEFAULT_NEW_TOKENS
        new_tokens = max(1, min(asked, most, room))
        session.chosen = [] if chosen is None else chosen
        session.request = replace(session.request, max_new_tokens=new_tokens)
        session.interrupt = channel.check
        for event in task.events(is_live=listener is not None):
            if isinstance(event, Written) and listener:
                listener.thought(event.reasoning or "")
                listener.grew(event.text)
            elif isinstance(event, Judged) and listener:
                listener.judged(*event)
        assert isinstance(event, Response)
        return event
