"""Prove, when a model is wrapped, that each way in which we feed it gives the logits of one plain pass."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headtrace.engine.anatomy import Anatomy, Probe, refuse
from headtrace.engine.caches import holds_only_keys, sliding_windows
from headtrace.engine.call import Call
from headtrace.engine.feeding import Feeder
from headtrace.engine.jobs import Prefix
from headtrace.engine.packing import Packer, Pass
from headtrace.jobs.runner import cache_folder, code_version

_KEPT = 3  # rows; their median forgives one that rounding sent to another expert


def checked(module: Any, anatomy: Anatomy, probe: Probe) -> Anatomy:
    """The anatomy with what the checks allow. They take a second, so our own models' success is noted."""
    note = _note_for(module) if anatomy.is_int8 else None
    if note and note.exists():
        return replace(anatomy, packed_windows=sliding_windows(module.config))
    _check_feeding(module, anatomy, probe)
    anatomy = _with_packing(module, anatomy, probe)
    if note and anatomy.packed_windows is not None:
        with suppress(OSError):  # they are then made again next time
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()
    return anatomy


def _note_for(module: Any) -> Path:
    """The configuration names the release of transformers too."""
    about = module.config.to_json_string(use_diff=False) + torch.__version__ + code_version(__name__)
    return cache_folder() / "checked" / sha256(about.encode()).hexdigest()[:32]


def _check_feeding(module: Any, anatomy: Anatomy, probe: Probe) -> None:
    """Refuse a model that goes wrong with kept logits, a prefix, padding or a cache. It takes six passes."""
    ids, end = probe.ids[:-1], len(probe.ids) - 1
    short = end - _KEPT

    def feeder(count: int, cached: bool) -> Feeder:
        return Feeder(module, anatomy, [Call() for _ in range(count)], cached)

    def check(path: str, feed: Callable[[], Tensor], rows: list[int]) -> None:
        try:
            logits = feed().flatten(0, -2)
            drift = probe.drift(logits, rows)
        except (TypeError, ValueError, RuntimeError, AttributeError, LookupError) as error:
            refuse(module, f"it fails {path} ({error})")
        if not drift < probe.tolerance:
            refuse(module, f"its logits differ by {drift:.1%} {path}")

    def resumed() -> Tensor:
        opening.start([ids[:_KEPT]], keep=0)
        alone.resume(Prefix((ids[:_KEPT],), opening.cache, module), [ids])
        return alone.start([ids], _KEPT)

    def stepped() -> Tensor:
        return torch.cat([alone.extend(probe.ids[end:]), batch.step([0, 1], [probe.ids[end], ids[short]])])

    opening, alone, batch = feeder(1, True), feeder(1, True), feeder(2, True)
    last_rows = list(range(short, end))
    with alone.running():
        check("when only the last rows are kept", lambda: feeder(1, False).start([ids], _KEPT), last_rows)
        check("after a prefix", resumed, last_rows)
        padded_rows = list(range(short - _KEPT, short))
        check("in a padded batch", lambda: batch.start([ids, ids[:short]], _KEPT)[1], padded_rows)
        check("in a cached step", stepped, [end, end, short])


def _with_packing(module: Any, anatomy: Anatomy, probe: Probe) -> Anatomy:
    """The anatomy, allowing packed passes if they give the right logits, with a cache and without."""
    ids, end, calls = probe.ids, len(probe.ids) - 1, [Call(), Call()]
    packing = replace(anatomy, packed_windows=sliding_windows(module.config))
    earlier = Feeder(module, anatomy, calls[:1], cached=True)
    # Longrope turns all keys of a pass alike, and chunks would pass for sliding windows.
    has_chunks = getattr(module.config.get_text_config(), "attention_chunk_size", None)
    if anatomy.rescales_past or has_chunks or not holds_only_keys(earlier.cache):
        return anatomy
    with earlier.running():
        earlier.start([ids[:_KEPT]], keep=0)
        calls[0].positions, calls[1].positions = range(_KEPT, end), range(end)
        passes = [
            Pass(np.array(ids[_KEPT:end]), calls[0], earlier.cache, _KEPT),
            Pass(np.array(ids[:end]), calls[1], None, _KEPT),
        ]
        try:
            found = Packer(module, packing)(passes)
        except (TypeError, ValueError, RuntimeError, AttributeError, LookupError):
            return anatomy
    is_right = all(probe.drift(logits, range(end - _KEPT, end)) < probe.tolerance for logits in found)
    return packing if is_right else anatomy
