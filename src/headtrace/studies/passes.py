"""Run a study's jobs in batches, each kept on disk, so that a study resumes and its parts share work."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from headtrace.backends.engines import runner_for
from headtrace.engine import Job, Model
from headtrace.engine.jobs import token_ids
from headtrace.jobs.batching import in_chunks, like_lengths
from headtrace.jobs.runner import Arrays, Progress, Runner
from headtrace.text.prompt import Prompt, decode

_BATCH_TOKENS = 5120
_CACHED_NUMBERS = 2**29  # about 2 GB; each variant of a prompt has its own copy of the cache


@dataclass(frozen=True)
class Passes:
    """A model with its runner, which keeps each batch's result."""

    model: Model
    progress: Progress

    @cached_property
    def runner(self) -> Runner:
        return runner_for(self.model, self.progress)

    @cached_property
    def _cached_per_token(self) -> int:
        config = self.model.module.config.get_text_config()
        heads = config.num_attention_heads
        shared = heads // (getattr(config, "num_key_value_heads", None) or heads)
        return 2 * len(self.model.layers) * config.hidden_size // shared

    def replies(self, stage: str, jobs: Sequence[Job], new_tokens: int) -> list[Prompt]:
        """The first line that the model writes for each job, greedily."""
        batches = like_lengths([token_ids(job.prompt) for job in jobs], _BATCH_TOKENS)
        return self._replies(stage, jobs, new_tokens, batches)

    def variants(self, stage: str, rows: Sequence[Sequence[Job]], new_tokens: int) -> list[list[Prompt]]:
        """`replies`, where a row's jobs edit one prompt in several ways. Its unedited start is read once."""
        batches, first = [], 0
        for jobs in rows:
            size = max(1, _CACHED_NUMBERS // (self._cached_per_token * len(token_ids(jobs[0].prompt))))
            batches += [[first + at for at in chunk] for chunk in in_chunks(len(jobs), size)]
            first += len(jobs)
        said = iter(self._replies(stage, list(chain(*rows)), new_tokens, batches))
        return [list(islice(said, len(jobs))) for jobs in rows]

    def each(
        self, stage: str, jobs: Sequence[Job], measure: Callable[..., Arrays], *more: Any
    ) -> list[Arrays]:
        """`measure(job, ...)`, one job at a time. `more` are lists of its further arguments, as JSON."""

        @wraps(measure)
        def work(batch: list[tuple[Any, ...]]) -> list[Arrays]:
            return [measure(model, *arguments) for arguments in batch]

        model, rows = self.model, list(zip(jobs, *more, strict=True))
        return list(self.runner.run(stage, work, rows, lambda row: [job_key(row[0]), row[1:]]))

    def _replies(
        self, stage: str, jobs: Sequence[Job], new_tokens: int, batches: Iterable[list[int]]
    ) -> list[Prompt]:
        work = partial(_generate, self.model, new_tokens)
        said = self.runner.run(stage, work, jobs, job_key, new_tokens, batches)
        return [Prompt.from_ids(self.model.tokenizer, ids) for ids in said]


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
