"""The backend and the sessions of a GGUF model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.llamacpp.context import Context, Saved
from headtrace.backends.llamacpp.model import GgufModel
from headtrace.backends.llamacpp.run import Record, Run
from headtrace.backends.llamacpp.sampling import log_sum, token_chooser
from headtrace.backends.protocols import Continuation
from headtrace.backends.session import StopRule
from headtrace.backends.writing import Decoding, TokenGeneration, TokenObserver, TokenSession
from headtrace.decoding import check_fit
from headtrace.judge.observation import Observation
from headtrace.prompts.prefix_cache import PrefixCache
from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import document_region, idle_rows
from headtrace.request import GENERATION_CONTROLS, Request
from headtrace.text.documents import Document
from headtrace.text.sample import Sample

_WORTH_KEEPING = 16  # tokens


@dataclass(frozen=True)
class LlamaBackend(Backend):
    """llama.cpp lets heads be read but not edited, so there is no focus."""

    engine = "llama.cpp"
    controls = frozenset(GENERATION_CONTROLS) - {"focus"}

    model: GgufModel
    prefixes: PrefixCache[Saved] | None = None

    @staticmethod
    def identify(model: GgufModel) -> Fingerprint:
        return Fingerprint(signs=model.file.fingerprint, sizes=[])

    def with_prefix_cache(self, tokens: int) -> Self:
        return replace(self, prefixes=PrefixCache(tokens))

    def session(self, request: Request) -> "LlamaSession":
        return LlamaSession(self, request)

    def observe(self, samples: Sequence[Sample], *, closed_book: bool = True) -> Iterator[Observation]:
        """Neighbours that share their documents have them read once."""
        recent = PrefixCache[Saved](self.model.window or 0) if len(samples) > 1 else None
        for sample in samples:
            session = LlamaSession(self, Request(sample.question, sample.documents), recent=recent)
            yield TokenObserver(session, closed_book=closed_book).observe(sample.answer)

    def last_attention(self, sequences: Sequence[Sequence[int]], rows: int) -> list[np.ndarray]:
        runs = (Run(self.model, ids, record=Record(self.heads, len(ids) - rows)) for ids in sequences)
        return [run.take().attention for run in runs]

    def continued(self, sequences: Sequence[Sequence[int]], budget: int) -> list[Continuation]:
        return [_greedy(Run(self.model, ids), budget, lambda *_: False) for ids in sequences]


@dataclass
class LlamaSession(TokenSession):
    """What comes before the question has passes of its own, kept or not, so results have no history."""

    backend: LlamaBackend
    recent: PrefixCache[Saved] | None = None  # for what is read again at once, however little else is kept

    def generation(self, start: Sequence[int] = ()) -> TokenGeneration:
        request = self.request
        if request.is_steered or request.stop or self.backend.prompt_format.invites_reasoning:
            self.recent = self.recent or PrefixCache(len(self.prompt.ids) + len(self.closed_prompt.ids))
        return super().generation(start)

    def log_probs(self, documents: Sequence[Document], answer: Prompt) -> np.ndarray:
        prompt = self.backend.prompt_format.prompt(self.request.question, documents)
        return Run(self.backend.model, prompt.ids, answer.ids).scores()[0][:, 0]

    def from_memory(self, said: tuple[int, ...], budget: int, stop: StopRule) -> Continuation:
        return _greedy(self.open_run(self.closed_prompt, said, is_observed=False, more=budget), budget, stop)

    def open_run(self, prompt: Prompt, answer: Sequence[int], is_observed: bool, more: int = 0) -> Run:
        """Its cache starts with space for `more` tokens."""
        backend, model, before = self.backend, self.backend.model, prompt.ids[: idle_rows(prompt).start]
        check_fit(model, len(prompt.ids), len(answer))  # before any of it is read
        caches = [own for own in (self.recent, backend.prefixes) if own and len(before) <= own.capacity]
        saved = next(filter(None, (cache.get(before) for cache in caches)), None)
        context = Context(model, len(prompt.ids) + len(answer) + more, saved)
        if not saved and len(before) >= _WORTH_KEEPING:
            context.prefill(before, self.interrupt)
            for cache in caches:
                cache.put(before, saved := saved or context.save())
        documents = document_region(prompt) if backend.probed_layers else None
        record = Record(backend.heads, len(before), documents, backend.probed_layers)
        return Run(model, prompt.ids, answer, record if is_observed else None, context)

    def observation(self, answer: Prompt, start: int, open_book: Run, closed_book: Run | None) -> Observation:
        (read, _), (recalled, choices) = open_book.scores(start), (closed_book or open_book).scores(start)
        attention, logit_shares, shares, states = open_book.take()
        log_probs = np.stack([read, recalled])
        return Observation(self.prompt, answer, attention, logit_shares, log_probs, choices, shares, states)

    def begin(self, prompt: Prompt, start: Sequence[int], stop: Callable[[Sequence[int]], bool]) -> Decoding:
        backend, longest, is_observed = self.backend, self.request.max_new_tokens, prompt is self.prompt
        choose, ends_turn = token_chooser(self.request, start, self.chosen), backend.model.tokenizer.ends_turn
        check_fit(backend.model, len(prompt.ids), longest)
        run = self.open_run(prompt, start, is_observed, more=longest - len(start))
        return Decoding(
            run.answer,
            run.decode(longest, choose, stop, backend.copying_heads if backend.drafting else ()),
            lambda: len(run.answer) == longest and not ends_turn(int(run.logits.argmax())),
            run if is_observed else None,
        )


def _greedy(run: Run, budget: int, stop: StopRule) -> Continuation:
    """How a run goes on by the likeliest tokens."""
    said, joint = len(run.answer), 1.0

    def choose(logits: np.ndarray) -> int:
        nonlocal joint
        joint *= math.exp(logits.max() - log_sum(logits))
        return int(logits.argmax())

    ids = tuple(run.decode(said + budget, choose, lambda tokens: stop(tokens[said:], joint)))
    return Continuation(ids, run.scores(said)[0][:, 0])
