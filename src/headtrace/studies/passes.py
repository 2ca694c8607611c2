"""Run a study's jobs in batches, each kept on disk, so that a study resumes and its parts share work."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from typing import Any

import numpy as np
import torch

from headtrace.backends.engines import runner_for
from headtrace.engine import Job, Model
from headtrace.engine.jobs import token_ids
from headtrace.jobs.batching import like_lengths
from headtrace.jobs.runner import Arrays, Progress, Runner
from headtrace.prompts.prompt import Prompt, decode

_BATCH_TOKENS = 5120


@dataclass(frozen=True)
class Passes:
    """A model with its runner, which keeps each batch's result."""

    model: Model
    progress: Progress

    @cached_property
    def runner(self) -> Runner:
        return runner_for(self.model, self.progress)

    def replies(self, stage: str, jobs: Sequence[Job], new_tokens: int) -> list[Prompt]:
        """The first line that the model writes for each job, greedily."""
        batches = like_lengths([token_ids(job.prompt) for job in jobs], _BATCH_TOKENS)
        work = partial(_generate, self.model, new_tokens)
        said = self.runner.run(stage, work, jobs, job_key, new_tokens, batches)
        return [Prompt.from_ids(self.model.tokenizer, ids) for ids in said]

    def each(
        self, stage: str, jobs: Sequence[Job], measure: Callable[..., Arrays], *more: Any
    ) -> list[Arrays]:
        """`measure(job, ...)`, one job at a time. `more` are lists of its further arguments, as JSON."""

        @wraps(measure)
        def work(batch: list[tuple[Any, ...]]) -> list[Arrays]:
            return [measure(model, *arguments) for arguments in batch]

        model, rows = self.model, list(zip(jobs, *more, strict=True))
        return list(self.runner.run(stage, work, rows, lambda row: [job_key(row[0]), row[1:]]))


def _generate(model: Model, new_tokens: int, jobs: Sequence[Job]) -> list[tuple[int, ...]]:
    return [run.answer for run in model.generate_batch(jobs, new_tokens, stop=first_line_rule(model))]


def first_line_rule(model: Model) -> Callable[[Sequence[int]], bool]:
    """A stop rule that ends a reply at the first line break after some text."""
    return lambda tokens: "\n" in decode(model.tokenizer, tokens).lstrip()


def stack(rows: Sequence[Arrays], name: str) -> np.ndarray:
    """Each row's array of that name, along a new first axis."""
    return np.stack([row[name] for row in rows])


def job_key(job: Job) -> object:
    """All of a job that its run depends on, as JSON."""

    def plain(value: object) -> str:
        if isinstance(value, torch.Tensor):
            return hashlib.sha256(value.float().cpu().numpy().tobytes()).hexdigest()
        return repr(value)

    edits = [[type(edit).__name__, *map(plain, vars(edit).values())] for edit in job.listed_edits]
    return [token_ids(job.prompt), list(job.answer), edits, repr(job.record)]
