"""Turn runs of a transformers model into the `Observation` that the judge reads."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headtrace.engine import Head, Model, Prompt, Record, Run, head_logits
from headtrace.engine.placement import to_device
from headtrace.judge.observation import Observation, Place
from headtrace.prompts.prompt_format import document_region, idle_rows

_LENS_ROWS = 64  # at a time, since the lens holds [heads, rows, hidden]


@dataclass(frozen=True)
class _OnDevice(Place):
    device: torch.device

    def send(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    def fetch(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def join(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(arrays), axis)


def _placed(attention: Tensor) -> tuple[Any, Place]:
    return (attention.numpy(), Place()) if attention.is_cpu else (attention, _OnDevice(attention.device))


def record_for(prompt: Prompt, heads: Sequence[Head], probed_layers: Sequence[int]) -> Record:
    """What a run must record to be observed. Without `probed_layers`, there is no claim probe."""
    record = Record(heads, rows=slice(idle_rows(prompt).start, None), outputs=True)
    if not probed_layers or (documents := document_region(prompt)) is None:
        return record
    regions = documents, range(len(prompt.ids), sys.maxsize)
    return replace(record, regions=regions, states=probed_layers)


def observation_of(
    model: Model, prompt: Prompt, answer: Prompt, record: Record, run: Run, closed_book: Run | None
) -> Observation:
    """The arrays are those of `run`'s own tokens. `closed_book` read them without the documents."""
    recording, count, closed_book = run.recording, len(run.answer), closed_book or run
    assert recording is not None
    predicting = recording.rows[-count - 1 : -1]
    blocks = [slice(start, start + _LENS_ROWS) for start in range(0, count, _LENS_ROWS)]
    logit_shares = [head_logits(model, recording, run.answer[block], predicting[block]) for block in blocks]
    attention, place = _placed(recording.patterns[..., : len(prompt.ids)])  # too large to copy
    observation = Observation(
        prompt,
        answer,
        attention=attention,
        place=place,
        logit_shares=torch.cat([torch.zeros(len(recording.heads), 0), *logit_shares], 1).numpy(),
        log_probs=torch.stack([_log_probs(run), _log_probs(closed_book)]).cpu().numpy(),
        closed_book_choices=closed_book.logits[:-1].argmax(-1).cpu().numpy(),
    )
    if not record.states:
        return observation
    regions = recording.regions[:, -count - 1 :].transpose(0, 1)
    states = recording.states[:, -count - 1 :].transpose(0, 1)
    shares = torch.stack([regions[..., 0, 0], regions[..., 1, 0], regions[..., 0, 1]], -1)
    return replace(observation, shares=shares.cpu().numpy(), states=states.contiguous().cpu().numpy())


def _log_probs(run: Run) -> Tensor:
    logits = run.logits[:-1]
    chosen = logits.gather(1, to_device(np.array(run.answer, np.int64), logits.device)[:, None])[:, 0]
    totals = torch.cat([rows.logsumexp(-1, keepdim=True) for rows in logits.split(_LENS_ROWS)])
    return torch.stack([chosen, logits.amax(-1)], 1) - totals
