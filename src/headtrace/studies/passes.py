"""Run a study's jobs in batches, each kept on disk, so that a study resumes and its parts share work."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from headtrace.batch.grouping import like_lengths
from headtrace.batch.resumable import Arrays, WorkStore
from headtrace.engine import Job, Model
from headtrace.engine.jobs import token_ids
from headtrace.mapping.recorded import Progress, work_store
from headtrace.text.prompt import Prompt, decode

_BATCH_TOKENS = 3072


@dataclass(frozen=True)
class Passes:
    model: Model
    progress: Progress

    @cached_property
    def store(self) -> WorkStore:
        return work_store(self.model)

    def replies(self, stage: str, jobs: Sequence[Job], new_tokens: int) -> list[Prompt]:
        """The first line that the model writes for each job, greedily."""
        done: dict[int, list[int]] = {}
        for batch in like_lengths([token_ids(job.prompt) for job in jobs], _BATCH_TOKENS):
            together = [jobs[at] for at in batch]
            inputs = ["first line", new_tokens, list(map(_identity, together))]
            said = self.store.get_json(inputs, partial(self._generate, together, new_tokens))
            done |= zip(batch, said, strict=True)
            self.progress(stage, len(done), len(jobs))
        return [Prompt.from_ids(self.model.tokenizer, done[at]) for at in range(len(jobs))]

    def each(
        self, stage: str, jobs: Sequence[Job], measure: Callable[..., Arrays], *more: Any
    ) -> list[Arrays]:
        """`measure(job, ...)`, one job at a time. `more` are lists of its further arguments, as JSON."""
        found = []
        for job, *own in zip(jobs, *more, strict=True):
            found.append(
                self.store.get(
                    [measure.__qualname__, _identity(job), own], partial(measure, self.model, job, *own)
                )
            )
            self.progress(stage, len(found), len(jobs))
        return found

    def _generate(self, jobs: Sequence[Job], new_tokens: int) -> list[tuple[int, ...]]:
        def has_ended(tokens: Sequence[int]) -> bool:
            return "\n" in decode(self.model.tokenizer, tokens).lstrip()

        return [run.answer for run in self.model.generate_batch(jobs, new_tokens, stop=has_ended)]


def stack(rows: Sequence[Arrays], name: str) -> np.ndarray:
    return np.stack([row[name] for row in rows])


def _identity(job: Job) -> object:
    def plain(value: object) -> str:
        if isinstance(value, torch.Tensor):
            return hashlib.sha256(value.float().cpu().numpy().tobytes()).hexdigest()
        return repr(value)

    edits = [[type(edit).__name__, *map(plain, vars(edit).values())] for edit in job.edits]
    return [token_ids(job.prompt), list(job.answer), edits, repr(job.record)]
