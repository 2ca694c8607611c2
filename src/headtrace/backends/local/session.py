"""One request's prompts on the local model. However many answers are tried, its documents are read once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from headtrace.backends.local.backend import LocalBackend
from headtrace.engine import Edit, Prefix, Prompt
from headtrace.engine.sampling import Chosen
from headtrace.request import Request
from headtrace.text.documents import Document
from headtrace.text.prompt_format import idle_rows
from headtrace.text.sample import Sample


@dataclass
class Session:
    """`edits` act only while an answer is written, and never while it is observed."""

    backend: LocalBackend
    request: Request
    edits: Sequence[Edit] = ()
    interrupt: Callable[[], None] = lambda: None  # called at each token; it may raise to end the work
    chosen: list[Chosen] = field(default_factory=list)  # grows with the answer, if it asks for logprobs
    _prefix: list[Prefix | None] = field(default_factory=list)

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

    @property
    def prefix(self) -> Prefix | None:
        """The documents, already read. That costs a pass, so it is made only if it will be used again."""
        # Python 3.11 has one lock for a cached property, which would stop every other request meanwhile.
        self._prefix = self._prefix or [self._read_prefix()]
        return self._prefix[0]

    def _read_prefix(self) -> Prefix | None:
        request, before = self.request, self.prompt.ids[: idle_rows(self.prompt).start]
        reasons = self.backend.prompt_format.invites_reasoning
        is_read_again = before and (request.is_steered or request.focus or request.stop or reasons)
        kept = self.backend.kept(self.prompt)
        return self.backend.model.prefill(before) if is_read_again and not kept else kept

    def sample(self, answer: str) -> Sample:
        """This answer to the request, as the judge takes it."""
        return Sample(self.request.question, self.request.documents, answer)

    def log_probs(self, documents: Sequence[Document], answer: Prompt) -> np.ndarray:
        """Of each token of the answer, if these were the documents."""
        prompt = self.backend.prompt_format.prompt(self.request.question, documents)
        return self.backend.model.run(prompt, answer.ids).log_probs().numpy()

    def extended(self, answer: Prompt, text: str) -> Prompt:
        """The answer and then `text`, in the tokens that the model would go on with."""
        prompt_format = self.backend.prompt_format
        if not answer.text:
            return prompt_format.answer(self.prompt, text)
        return answer.extended(prompt_format.tokenizer, text, self.prompt.text)
