"""Run a study's jobs in batches, each kept on disk, so that a study resumes and its parts share work."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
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

_BATCH_TOKENS = 5120
_CACHED_NUMBERS = 2**29  # about 2 GB; each variant of a prompt has its own copy of the cache
METHOD = 1  # in the key of all that is stored: raise it when a measure changes


@dataclass(frozen=True)
class Passes:
    model: Model
    progress: Progress

    @cached_property
    def store(self) -> WorkStore:
        return work_store(self.model)

    @cached_property
    def _cached_per_token(self) -> int:
        config = self.model.module.config.get_text_config()
        shared = config.num_attention_heads // (
            getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        )
        return 2 * len(self.model.layers) * config.hidden_size // shared

    def replies(self, stage: str, jobs: Sequence[Job], new_tokens: int) -> list[Prompt]:
        """The first line that the model writes for each job, greedily."""
        done: dict[int, list[int]] = {}
        batches = list(like_lengths([token_ids(job.prompt) for job in jobs], _BATCH_TOKENS))
        stored = self._stored(([jobs[at] for at in batch] for batch in batches), new_tokens)
        for batch, said in zip(batches, stored, strict=True):
            done |= zip(batch, said, strict=True)
            self.progress(stage, len(done), len(jobs))
        return [Prompt.from_ids(self.model.tokenizer, done[at]) for at in range(len(jobs))]

    def variants(self, stage: str, rows: Sequence[Sequence[Job]], new_tokens: int) -> list[list[Prompt]]:
        """`replies`, where a row's jobs edit one prompt in several ways. Its unedited start is read once."""
        done: list[list[Prompt]] = [[] for _ in rows]
        batches = []
        for at, jobs in enumerate(rows):
            size = max(1, _CACHED_NUMBERS // (self._cached_per_token * len(token_ids(jobs[0].prompt))))
            batches += [(at, jobs[start : start + size]) for start in range(0, len(jobs), size)]
        for (at, _), said in zip(
            batches, self._stored((jobs for _, jobs in batches), new_tokens), strict=True
        ):
            done[at] += [Prompt.from_ids(self.model.tokenizer, ids) for ids in said]
            self.progress(stage, at + 1, len(rows))
        return done

    def each(
        self, stage: str, jobs: Sequence[Job], measure: Callable[..., Arrays], *more: Any
    ) -> list[Arrays]:
        """`measure(job, ...)`, one job at a time. `more` are lists of its further arguments, as JSON."""
        found = []
        for arrays in self.store.get_all(
            ([measure.__qualname__, _identity(job), own], partial(measure, self.model, job, *own))
            for job, *own in zip(jobs, *more, strict=True)
        ):
            found.append(arrays)
            self.progress(stage, len(found), len(jobs))
        return found

    def _stored(self, batches: Iterable[Sequence[Job]], new_tokens: int) -> Iterator[list[list[int]]]:
        return self.store.get_all_json(
            (
                ["first line", new_tokens, list(map(_identity, jobs))],
                partial(_generate, self.model, jobs, new_tokens),
            )
            for jobs in batches
        )


def _generate(model: Model, jobs: Sequence[Job], new_tokens: int) -> list[tuple[int, ...]]:
    return [run.answer for run in model.generate_batch(jobs, new_tokens, stop=first_line_rule(model))]


def first_line_rule(model: Model) -> Callable[[Sequence[int]], bool]:
    return lambda tokens: "\n" in decode(model.tokenizer, tokens).lstrip()


def stack(rows: Sequence[Arrays], name: str) -> np.ndarray:
    return np.stack([row[name] for row in rows])


def _identity(job: Job) -> object:
    def plain(value: object) -> str:
        if isinstance(value, torch.Tensor):
            return hashlib.sha256(value.float().cpu().numpy().tobytes()).hexdigest()
        return repr(value)

    edits = [[type(edit).__name__, *map(plain, vars(edit).values())] for edit in job.edits]
    return [METHOD, token_ids(job.prompt), list(job.answer), edits, repr(job.record)]
