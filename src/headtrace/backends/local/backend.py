"""The backend and the sessions of a transformers model."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from torch import Tensor

from headtrace.backends.backend import Backend
from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.local.identity import identify
from headtrace.backends.local.observing import observation_of, record_for
from headtrace.backends.protocols import Continuation
from headtrace.backends.session import StopRule
from headtrace.backends.writing import Decoding, TokenSession
from headtrace.decoding import check_fit
from headtrace.engine import Edit, Head, Job, Model, Prefix, Prompt, Record
from headtrace.engine.attachment import attached
from headtrace.engine.branches import run_branches, run_packed
from headtrace.engine.edits import Stress
from headtrace.engine.hooks import hooks_on
from headtrace.engine.open_run import OpenRun
from headtrace.engine.prefixes import PrefixStore
from headtrace.engine.sampling import token_chooser, with_log_probs
from headtrace.errors import InputError
from headtrace.judge.judging import index_documents
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt_format import has_documents, idle_rows
from headtrace.request import GENERATION_CONTROLS, Request
from headtrace.text.documents import Document
from headtrace.text.sample import Sample

# Tokens. Keeping a prefix costs one more pass, which few documents win back, but a system prompt does.
_WORTH_KEEPING, _SYSTEM_WORTH_KEEPING = 128, 16
_NO_WINDOW = 2**24  # tokens


@dataclass(frozen=True)
class LocalBackend(Backend):
    """The backend of a transformers model, which can also edit its heads."""

    engine = "transformers"
    controls = frozenset(GENERATION_CONTROLS)

    model: Model
    prefixes: PrefixStore | None = None

    @classmethod
    def of(cls, backend: Backend, purpose: str) -> Self:
        """The backend itself, for a purpose that no other engine serves."""
        if not isinstance(backend, cls):
            raise InputError(f"{purpose} cannot run on {backend.engine}. Give a transformers checkpoint.")
        return backend

    @staticmethod
    def identify(model: Model) -> Fingerprint:
        return identify(model.module)

    def with_prefix_cache(self, tokens: int) -> Self:
        return replace(self, prefixes=PrefixStore(self.model, tokens))

    def session(self, request: Request) -> "LocalSession":
        return LocalSession(self, request)

    def last_attention(self, sequences: Sequence[Sequence[int]], rows: int) -> list[np.ndarray]:
        jobs = [Job(ids, record=Record(self.heads, rows=slice(len(ids) - rows, None))) for ids in sequences]
        return [run.recording.patterns.numpy() for run in self.model.run_batch(jobs) if run.recording]

    def continued(self, sequences: Sequence[Sequence[int]], budget: int) -> list[Continuation]:
        runs = self.model.generate_batch(list(map(Job, sequences)), budget)
        return [Continuation(run.answer, run.log_probs().numpy()) for run in runs]

    def observe(
        self, samples: Sequence[Sample], prefix: Prefix | None = None, closed_book: bool = True
    ) -> Iterator[Observation]:
        """Read given answers. What their prompts have in common is read once, or is `prefix`."""
        prompts = [self.prompt_format.prompt(sample.question, sample.documents) for sample in samples]
        answers = list(map(self.prompt_format.answer, prompts, (sample.answer for sample in samples)))
        jobs = []
        for prompt, answer in zip(prompts, answers, strict=True):
            check_fit(self.model, len(prompt.ids), len(answer.ids))  # before any of it is read
            jobs.append(Job(prompt, answer.ids, record=self.record(prompt), on_device=True))
        closed = {
            at: self.prompt_format.prompt(sample.question, ())
            for at, sample in enumerate(samples)
            if closed_book and has_documents(prompts[at]) and answers[at].ids
        }
        closed_jobs = [Job(prompt, answers[at].ids, on_device=True) for at, prompt in closed.items()]
        prefixes = prefix or self._shared_prefix(prompts), self._shared_prefix(list(closed.values()))
        if len(jobs) == 1:
            both, index = jobs + closed_jobs, partial(index_documents, samples[0].documents)
            runs = run_packed(self.model, both, prefixes[: len(both)], meanwhile=index)
        else:
            runs = run_branches(self.model, jobs, prefixes[0]) + run_branches(
                self.model, closed_jobs, prefixes[1]
            )
        closed_books = dict(zip(closed, runs[len(jobs) :], strict=True))
        return (
            observation_of(
                self.model, prompt, answers[at], self.record(prompt), runs[at], closed_books.get(at)
            )
            for at, prompt in enumerate(prompts)
        )

    def cached_prefix(self, prompt: Prompt) -> Prefix | None:
        """What comes before the question, if that is to be kept for later questions."""
        before = prompt.ids[: idle_rows(prompt).start]
        is_worth = len(before) >= (_WORTH_KEEPING if has_documents(prompt) else _SYSTEM_WORTH_KEEPING)
        return self.prefixes.get(before) if self.prefixes and is_worth else None

    def record(self, prompt: Prompt) -> Record:
        """What a run on this prompt must record to be observed."""
        return record_for(prompt, self.heads, self.probed_layers)

    def _shared_prefix(self, prompts: Sequence[Prompt]) -> Prefix | None:
        if len(prompts) < 2:
            return self.cached_prefix(prompts[0]) if prompts else None
        shared = os.path.commonprefix([prompt.ids[: idle_rows(prompt).start] for prompt in prompts])
        return self.model.prefill(shared) if shared else None


@dataclass
class LocalSession(TokenSession):
    """`edits` act only while an answer is written, and never while it is observed."""

    backend: LocalBackend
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
        kept = self.backend.cached_prefix(self.prompt)
        return self.backend.model.prefill(before) if is_read_again and not kept else kept

    def held(self) -> AbstractContextManager[None]:
        model = self.backend.model
        return attached(model.module, partial(hooks_on, model.anatomy))

    def open_run(self, prompt: Prompt, answer: Sequence[int], is_observed: bool) -> OpenRun:
        backend, model = self.backend, self.backend.model
        check_fit(model, len(prompt.ids), len(answer))
        job = Job(prompt, answer, record=backend.record(prompt) if is_observed else None, on_device=True)
        prefix = self.prefix if is_observed else backend.cached_prefix(prompt)
        return OpenRun(model, job, (model.window or _NO_WINDOW) - len(prompt.ids), prefix)

    def observation(self, answer: Prompt, _: int, open_book: OpenRun, closed_book: Any) -> Observation:
        record, recalled = self.backend.record(self.prompt), closed_book and closed_book.take()
        return observation_of(self.backend.model, self.prompt, answer, record, open_book.take(), recalled)

    def begin(self, prompt: Prompt, start: Sequence[int], stop: Callable[[Sequence[int]], bool]) -> Decoding:
        backend, request = self.backend, self.request
        penalties = request.frequency_penalty, request.presence_penalty
        choose = token_chooser(request.temperature, request.top_p, request.seed, *penalties, start)
        if request.logprobs is not None:
            choose = with_log_probs(choose, request.logprobs, self.chosen)
        is_observed = prompt is self.prompt and not self.edits
        record = backend.record(prompt) if is_observed else Record(backend.copying_heads)
        job = Job(prompt, start, edits=self.edits, record=record, on_device=True)
        run = OpenRun(backend.model, job, request.max_new_tokens, self.prefix)
        index_documents(request.documents)  # while a GPU is still reading them
        steps = run.decode(choose, stop, backend.copying_heads, backend.drafting)
        return Decoding(run.answer, steps, lambda: run.is_cut_short, run if is_observed else None)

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

        job, prefix = Job(self.closed_prompt.ids + said), self.backend.cached_prefix(self.closed_prompt)
        (run,) = self.backend.model.generate_batch(
            [job], budget, prefix=prefix, stop=lambda tokens: stop(tokens, joint), choose=choose
        )
        return Continuation(run.answer, run.log_probs().numpy())

    def stress_on(self, token: int) -> float:
        return math.prod(float(edit.shares[token]) for edit in self.edits if isinstance(edit, Stress))
