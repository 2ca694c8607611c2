"""A transformers model with its prompt format, observed on whole answers, several at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.local.identity import identify
from headtrace.backends.local.observing import observation_of, record_for
from headtrace.backends.local.session import LocalSession
from headtrace.backends.protocols import Continuation
from headtrace.backends.token_limits import refuse_far_too_long
from headtrace.decoding import check_fit
from headtrace.engine import Job, Model, Prefix, Prompt, Record
from headtrace.engine.branches import run_branches, run_together
from headtrace.engine.prefixes import PrefixStore
from headtrace.errors import InputError
from headtrace.judge.judging import index_documents
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt_format import has_documents, idle_rows
from headtrace.request import GENERATION_CONTROLS, Request
from headtrace.text.sample import Sample

# Tokens. Keeping a prefix costs one more pass, which few documents win back, but a system prompt does.
_WORTH_KEEPING, _SYSTEM_WORTH_KEEPING = 128, 16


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

    def keeping(self, tokens: int) -> Self:
        return replace(self, prefixes=PrefixStore(self.model, tokens))

    def session(self, request: Request) -> LocalSession:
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
        for sample in samples:
            refuse_far_too_long(self, sample)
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
            runs = run_together(self.model, both, prefixes[: len(both)], meanwhile=index)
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

    def kept(self, prompt: Prompt) -> Prefix | None:
        """What comes before the question, if that is to be kept for later questions."""
        before = prompt.ids[: idle_rows(prompt).start]
        is_worth = len(before) >= (_WORTH_KEEPING if has_documents(prompt) else _SYSTEM_WORTH_KEEPING)
        return self.prefixes.get(before) if self.prefixes and is_worth else None

    def record(self, prompt: Prompt) -> Record:
        """What a run on this prompt must record to be observed."""
        return record_for(prompt, self.heads, self.probed_layers)

    def _shared_prefix(self, prompts: Sequence[Prompt]) -> Prefix | None:
        if len(prompts) < 2:
            return self.kept(prompts[0]) if prompts else None
        shared = os.path.commonprefix([prompt.ids[: idle_rows(prompt).start] for prompt in prompts])
        return self.model.prefill(shared) if shared else None
