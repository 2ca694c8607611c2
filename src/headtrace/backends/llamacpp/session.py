"""One request's prompts on llama.cpp."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from headtrace.backends.llamacpp.context import Context
from headtrace.backends.llamacpp.generation import LlamaGeneration, LlamaObserver
from headtrace.backends.llamacpp.prefixes import Prefixes
from headtrace.backends.llamacpp.run import Run, Watch
from headtrace.backends.llamacpp.sampling import log_sum
from headtrace.backends.protocols import Continuation
from headtrace.backends.session import Session, StopRule
from headtrace.decoding import check_fit
from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import document_tokens, idle_rows
from headtrace.text.documents import Document

if TYPE_CHECKING:
    from headtrace.backends.llamacpp.backend import LlamaBackend

_WORTH_KEEPING = 16  # tokens


@dataclass
class LlamaSession(Session):
    """What comes before the question has passes of its own, kept or not, so results have no history."""

    backend: "LlamaBackend"
    recent: Prefixes | None = None  # for what is read again at once, however little the backend keeps

    def generation(self, start: Sequence[int] = ()) -> LlamaGeneration:
        request = self.request
        if request.is_steered or request.stop or self.backend.prompt_format.invites_reasoning:
            self.recent = self.recent or Prefixes(len(self.prompt.ids) + len(self.closed_prompt.ids))
        return LlamaGeneration(self, start)

    def observer(self) -> LlamaObserver:
        return LlamaObserver(self)

    def log_probs(self, documents: Sequence[Document], answer: Prompt) -> np.ndarray:
        prompt = self.backend.prompt_format.prompt(self.request.question, documents)
        return Run(self.backend.model, prompt.ids, answer.ids).scores()[0][:, 0]

    def from_memory(self, said: tuple[int, ...], budget: int, stop: StopRule) -> Continuation:
        return greedy(self.run(self.closed_prompt, said, budget), budget, stop)

    def run(self, prompt: Prompt, answer: Sequence[int], more: int = 0, is_observed: bool = False) -> Run:
        """Read one of this request's prompts and an answer, with room for `more` tokens."""
        model, before = self.backend.model, prompt.ids[: idle_rows(prompt).start]
        check_fit(model, len(prompt.ids), len(answer))  # before any of it is read
        stores = [own for own in (self.recent, self.backend.prefixes) if own and len(before) <= own.capacity]
        saved = next(filter(None, (store.get(before) for store in stores)), None)
        context = Context(model, len(prompt.ids) + len(answer) + more, saved)
        if not saved and len(before) >= _WORTH_KEEPING:
            context.skim(before, self.interrupt)
            for store in stores:
                store.put(before, saved := saved or context.save())
        return Run(model, prompt.ids, answer, self._watch(prompt) if is_observed else None, context)

    def _watch(self, prompt: Prompt) -> Watch:
        heads, layers, spans = self.backend.heads, self.backend.probed_layers, document_tokens(prompt)
        if not (layers and spans):
            return Watch(heads, idle_rows(prompt).start)
        # Idle heads rest on the prompt's first token, so it never counts as a document's.
        return Watch(heads, idle_rows(prompt).start, slice(max(spans[0].start, 1), spans[-1].stop), layers)


def greedy(run: Run, budget: int, stop: StopRule) -> Continuation:
    """How a run goes on by the likeliest tokens."""
    said, joint = len(run.answer), 1.0

    def choose(logits: np.ndarray) -> int:
        nonlocal joint
        joint *= math.exp(logits.max() - log_sum(logits))
        return int(logits.argmax())

    ids = tuple(run.decode(said + budget, choose, lambda tokens: stop(tokens[said:], joint)))
    return Continuation(ids, run.scores(said)[0][:, 0])
