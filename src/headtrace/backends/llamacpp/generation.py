"""llama.cpp as `Observer` and as `Generator`. Where it is both, they share one pass."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from headtrace.backends.llamacpp.run import Run
from headtrace.backends.llamacpp.sampling import token_chooser
from headtrace.backends.writing import Decoding, TokenGeneration, TokenObserver
from headtrace.decoding import check_fit
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import has_documents

if TYPE_CHECKING:
    from headtrace.backends.llamacpp.session import LlamaSession


class LlamaObserver(TokenObserver):
    """Reads an answer as it grows, with the documents and without, keeping both caches."""

    _session: "LlamaSession"

    def __init__(
        self, session: "LlamaSession", generated: Run | None = None, closed_book: bool = True
    ) -> None:
        """`generated` is the run that writes the answer, and so has read it already."""
        super().__init__(session)
        self._open_book, self._reads_closed_book = generated, closed_book
        self._closed_book: Run | None = None

    def _read_on(self, answer: Prompt) -> Observation:
        session, start = self._session, len(self.answer.ids)
        self._open_book = open_book = self._read(self._open_book, session.prompt, answer, is_observed=True)
        if self._reads_closed_book and has_documents(session.prompt) and answer.ids:
            self._closed_book = self._read(self._closed_book, session.closed_prompt, answer)
        (read, _), (recalled, choices) = (
            run.scores(start) for run in (open_book, self._closed_book or open_book)
        )
        attention, logit_shares, shares, states = open_book.take()
        log_probs = np.stack([read, recalled])
        return Observation(
            session.prompt, answer, attention, logit_shares, log_probs, choices, shares, states
        )

    def _read(self, run: Run | None, prompt: Prompt, answer: Prompt, is_observed: bool = False) -> Run:
        if run is None:
            return self._session.run(prompt, answer.ids, is_observed=is_observed)
        run.read(answer.ids[len(run.answer) :])
        return run


class LlamaGeneration(TokenGeneration):
    """Decodes a token at a time, or with `drafting` a quotation at a time, keeping each one's queries."""

    _session: "LlamaSession"

    def _begin(self, prompt: Prompt, start: Sequence[int], stop: Callable[[Sequence[int]], bool]) -> Decoding:
        session, backend, longest = self._session, self._session.backend, self._session.request.max_new_tokens
        choose, is_observed = token_chooser(session.request, start, session.chosen), prompt is session.prompt
        check_fit(backend.model, len(prompt.ids), longest)
        run = session.run(prompt, start, longest - len(start), is_observed)
        ends_turn = backend.model.tokenizer.ends_turn
        return Decoding(
            run.answer,
            run.decode(longest, choose, stop, backend.copying_heads if backend.drafting else ()),
            lambda: len(run.answer) == longest and not ends_turn(int(run.logits.argmax())),
            LlamaObserver(session, run if is_observed else None),
        )

    def _new_observer(self) -> LlamaObserver:
        return LlamaObserver(self._session)
