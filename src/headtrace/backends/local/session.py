"""One request's prompts on the local model. However many answers are tried, its documents are read once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from headtrace.backends.local.generation import LocalGeneration, LocalObserver
from headtrace.backends.protocols import Continuation
from headtrace.backends.session import Session, StopRule
from headtrace.decoding import check_fit
from headtrace.engine import Edit, Head, Job, Prefix, Prompt
from headtrace.engine.attachment import attached
from headtrace.engine.edits import Stress
from headtrace.engine.hooks import hooks_on
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt_format import idle_rows
from headtrace.text.documents import Document
from headtrace.text.sample import Sample

if TYPE_CHECKING:
    from headtrace.backends.local.backend import LocalBackend


@dataclass
class LocalSession(Session):
    """`edits` act only while an answer is written, and never while it is observed."""

    backend: "LocalBackend"
    edits: Sequence[Edit] = ()
    _prefix: list[Prefix | None] = field(default_factory=list)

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

    def held(self) -> AbstractContextManager[None]:
        model = self.backend.model
        return attached(model.module, partial(hooks_on, model.anatomy))

    def generation(self, start: Sequence[int] = ()) -> LocalGeneration:
        return LocalGeneration(self, start)

    def observer(self) -> LocalObserver:
        return LocalObserver(self)

    def observe_questions(self, questions: Sequence[str], heads: tuple[Head, ...]) -> Iterator[Observation]:
        backend, documents = replace(self.backend, heads=heads, probed_layers=()), self.request.documents
        check_fit(backend.model, len(self.prompt.ids), 0)  # before any of it is read
        prompts = [
            self.prompt,
            *(backend.prompt_format.prompt(question, documents) for question in questions),
        ]
        # A template may put the question first, and then our prefix holds it.
        is_shared = len({prompt.ids[: idle_rows(prompt).start] for prompt in prompts}) == 1
        samples = [Sample(question, documents, "") for question in questions]
        return backend.observe(samples, self.prefix if is_shared else None)

    def log_probs(self, documents: Sequence[Document], answer: Prompt) -> np.ndarray:
        prompt = self.backend.prompt_format.prompt(self.request.question, documents)
        return self.backend.model.run(prompt, answer.ids).log_probs().numpy()

    def from_memory(self, said: tuple[int, ...], budget: int, stop: StopRule) -> Continuation:
        joint = 1.0

        def choose(logits: Tensor, _: Sequence[int]) -> list[int]:
            nonlocal joint
            joint *= float(logits[0].softmax(-1).max())
            return [int(logits[0].argmax())]

        job, prefix = Job(self.closed_prompt.ids + said), self.backend.kept(self.closed_prompt)
        (run,) = self.backend.model.generate_batch(
            [job], budget, prefix=prefix, stop=lambda tokens: stop(tokens, joint), choose=choose
        )
        return Continuation(run.answer, run.log_probs().numpy())

    def stress_on(self, token: int) -> float:
        return math.prod(float(edit.shares[token]) for edit in self.edits if isinstance(edit, Stress))
