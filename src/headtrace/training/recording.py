"""Observe the model on labelled rows once, and keep what the judge reads: later runs load that."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.engines import runner_for
from headtrace.datasets.rows import LabelledRow
from headtrace.errors import PromptTooLongError
from headtrace.jobs.batching import neighbours
from headtrace.jobs.runner import Arrays, Progress
from headtrace.judge.origin.features import Mixes, OriginFeatures
from headtrace.judge.origin.pooling import PooledAttention, pool_attention
from headtrace.judge.origin.probes import OriginProbes
from headtrace.judge.support.inputs import POINTERS, ClaimInputs

_MOST_TOGETHER = 16  # rows; it bounds the work that an interruption can lose
_SHORT = 500  # characters of documents; such rows are batched whatever their documents are
_HALVED = ("attention", "shares", "states")  # nearly all of the size, and in need of little precision
_Kept = TypeVar("_Kept", PooledAttention, ClaimInputs)


def rows_that_fit(backend: Backend, rows: Sequence[LabelledRow]) -> list[LabelledRow]:
    """Public sets have some very long pages. Such rows are left out with a warning, and never cut."""
    kept = [row for row in rows if backend.fits(row.question, row.documents, row.answer)]
    problem = f"{len(rows) - len(kept)} of {len(rows)} rows pass the window of {backend.model.window} tokens"
    if not kept:
        raise PromptTooLongError(f"{problem}. Give shorter documents, or use another model.")
    if len(kept) < len(rows):
        logging.getLogger("headtrace").warning("%s, and are left out.", problem)
    return kept


def record_origins(
    backend: Backend, rows: Sequence[LabelledRow], progress: Progress, mixes: Mixes | None = None
) -> Iterator[tuple[OriginFeatures, ClaimInputs | None]]:
    """Each row's features for the backend's heads and, given `mixes` of those, its claim inputs too."""
    batches = neighbours([(row.documents, row.system) for row in rows], _MOST_TOGETHER)
    work = partial(_origin_arrays, backend, mixes)
    for row, arrays in zip(rows, _recorded("Reading", work, rows, batches, progress), strict=True):
        features = OriginFeatures(row.sample(), _restored(PooledAttention, arrays))
        yield features, _restored(ClaimInputs, arrays) if mixes else None


def record_claims(
    backend: Backend, rows: Sequence[LabelledRow], progress: Progress, probes: OriginProbes
) -> Iterator[tuple[LabelledRow, ClaimInputs]]:
    """Each row with its claim inputs. One that opens with a value is also read without its documents."""
    opening = [row.sample().opens_with_value for row in rows]
    short, long = (
        [row for row, own in zip(rows, opening, strict=True) if own == kind] for kind in (True, False)
    )
    sizes = [sum(len(document.text) for document in row.documents) for row in long]
    keys = [row.dataset if size < _SHORT else row.documents for row, size in zip(long, sizes, strict=True)]
    work, batches = partial(_claim_arrays, backend, probes.mixes), neighbours(keys, _MOST_TOGETHER)
    plain = _recorded("Reading labelled claims", work, long, batches, progress)
    traced = record_origins(backend, short, progress, probes.mixes)
    for row, opens_with_value in zip(rows, opening, strict=True):
        if opens_with_value:
            features, inputs = next(traced)
            assert inputs is not None
            yield row, replace(inputs, remembered=probes.remembered(features))
        else:
            yield row, _restored(ClaimInputs, next(plain))


def _recorded(
    stage: str, work: partial, rows: Sequence[LabelledRow], batches: Iterable[list[int]], progress: Progress
) -> Iterator[Arrays]:
    backend, mixes = work.args
    pointers = mixes and [mixes[name].tolist() for name in POINTERS]
    settings = [repr(backend.heads), backend.probed_layers, backend.prompt_format.digest(), pointers]

    def key(row: LabelledRow) -> object:
        return [backend.prompt_format.system, row.system, row.question, repr(row.documents), row.answer]

    return runner_for(backend.model, progress).run(stage, work, rows, key, settings, batches)


def _origin_arrays(backend: Backend, mixes: Mixes | None, rows: list[LabelledRow]) -> Iterator[Arrays]:
    samples = [row.sample() for row in rows]
    for sample, observation in zip(samples, backend.in_chat(rows[0].system).observe(samples), strict=True):
        pooled = _arrays(pool_attention(sample, observation))
        yield pooled | (_arrays(ClaimInputs.of(sample, observation, mixes)) if mixes else {})


def _claim_arrays(backend: Backend, mixes: Mixes, rows: list[LabelledRow]) -> Iterator[Arrays]:
    samples = [row.sample() for row in rows]
    for sample, observation in zip(samples, backend.observe(samples, closed_book=False), strict=True):
        yield _arrays(ClaimInputs.of(sample, observation, mixes))


def _arrays(kept: _Kept) -> Arrays:
    limit = np.finfo(np.float16).max
    arrays = {name: array for name, array in vars(kept).items() if isinstance(array, np.ndarray)}
    for name in arrays.keys() & _HALVED:
        arrays[name] = arrays[name].clip(-limit, limit).astype(np.float16)
    return {f"{type(kept).__name__}.{name}": array for name, array in arrays.items()}


def _restored(kind: type[_Kept], arrays: Arrays) -> _Kept:
    own: dict[str, Any] = {
        name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(kind.__name__)
    }
    # Calibration holds the pooled attention of every head and row at once, so that stays small.
    widened = [name for name in _HALVED if name in own and kind is ClaimInputs]
    return kind(**own | {name: own[name].astype(np.float32) for name in widened})
