"""One request's prompts on a backend, and all that the pipeline asks of the model for that request."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.protocols import Continuation, Generation, Observer
from headtrace.backends.token_limits import refuse_far_too_long
from headtrace.decoding import Chosen
from headtrace.heads import Head
from headtrace.jobs.scheduler import reserve
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt import Prompt
from headtrace.request import Request
from headtrace.text.documents import Document
from headtrace.text.sample import Sample
from headtrace.text.stress import Stressed

# Of the tokens so far, and their joint probability: whether the newest is rejected, which ends the text.
StopRule = Callable[[Sequence[int], float], bool]


@dataclass
class Session(ABC):
    """However many answers are tried, the documents are read once."""

    backend: Backend
    request: Request
    interrupt: Callable[[], None] = lambda: None  # called at each token; it may raise to end the work
    chosen: list[Chosen] = field(default_factory=list)  # grows with the answer, if it asks for logprobs
    stressed: Sequence[Stressed] = ()  # what focus has turned the heads towards

    @abstractmethod
    def generation(self, start: Sequence[int] = ()) -> Generation:
        """Writes and observes an answer. Given its first tokens as `start`, the model does not reason."""

    @abstractmethod
    def observer(self) -> Observer:
        """Observes an answer that is written elsewhere."""

    @abstractmethod
    def log_probs(self, documents: Sequence[Document], answer: Prompt) -> np.ndarray:
        """Of each token of the answer, if these were the documents."""

    @abstractmethod
    def from_memory(self, said: tuple[int, ...], budget: int, stop: StopRule) -> Continuation:
        """How an answer goes on greedily without the documents."""

    def reserve(self, new_tokens: int = 0) -> None:
        """Wait until the scheduler, if there is one, has capacity for the prompt and this many tokens."""
        refuse_far_too_long(self.backend, self.sample(self.request.answer or ""))
        reserve(len(self.prompt.ids) + new_tokens, self.interrupt)

    def observe_whole(self, answer: str) -> Observation:
        """Observe an answer that is over, which is quicker than following it."""
        refuse_far_too_long(self.backend, sample := self.sample(answer))
        (observation,) = self.backend.observe([sample])
        return observation

    def observe_questions(self, questions: Sequence[str], heads: tuple[Head, ...]) -> Iterator[Observation]:
        """These heads on each question, asked of the request's documents and not yet answered."""
        backend = replace(self.backend, heads=heads, probed_layers=())
        return backend.observe([Sample(question, self.request.documents, "") for question in questions])

    def stress_on(self, token: int) -> float:
        """The weight that focus gives this token of the prompt, or 1 without focus."""
        return 1.0

    @cached_property
    def prompt(self) -> Prompt:
        """The question with its documents, which a final answer follows."""
        return self.backend.prompt_format.prompt(self.request.question, self.request.documents)

    @cached_property
    def writing_prompt(self) -> Prompt:
        """The same as the model first meets it, when it may still reason."""
        prompt_format, request = self.backend.prompt_format, self.request
        if not prompt_format.invites_reasoning:
            return self.prompt
        return prompt_format.prompt(request.question, request.documents, may_reason=True)

    @cached_property
    def closed_prompt(self) -> Prompt:
        """The question alone."""
        return self.backend.prompt_format.prompt(self.request.question, ())

    def held(self) -> AbstractContextManager[None]:
        """Within this, the model stays set up between passes. A caller's own code must not run in it."""
        return nullcontext()

    def sample(self, answer: str) -> Sample:
        """This answer to the request, as the judge takes it."""
        return Sample(self.request.question, self.request.documents, answer)

    def extended(self, answer: Prompt, text: str) -> Prompt:
        """The answer and then `text`, in the tokens that the model would go on with."""
        prompt_format = self.backend.prompt_format
        if not answer.text:
            return prompt_format.answer(self.prompt, text)
        return answer.extended(prompt_format.tokenizer, text, self.prompt.text)
