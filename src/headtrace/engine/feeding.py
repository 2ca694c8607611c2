"""Feed a batch of sequences through a model. They are padded on the left, so that all end together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headtrace.engine.anatomy import Anatomy
from headtrace.engine.attachment import attached
from headtrace.engine.caches import can_rewind, end_with_next_pass, forked, new_cache, rewind
from headtrace.engine.call import CacheFilled, Call, calling
from headtrace.engine.graphs import StaticSteps, wants_static_cache
from headtrace.engine.hooks import hooks_on
from headtrace.engine.jobs import Prefix
from headtrace.engine.packing import Packer, Pass
from headtrace.engine.placement import to_device, working_device
from headtrace.engine.sharing import shared_stages
from headtrace.errors import InputError
from headtrace.jobs.scheduler import batched, in_turn, member_count

_CHUNK, _SHARED_CHUNK, INT8_CHUNK = 1024, 128, 256


class Feeder:
    """The cache and padding of one run. It keeps each call's `positions` up to date."""

    def __init__(self, module: Any, anatomy: Anatomy, calls: list[Call], cached: bool) -> None:
        self._module, self._anatomy, self._calls = module, anatomy, calls
        self._device = working_device(module.get_input_embeddings())
        self._pads: list[int] = []
        self._fed = 0  # columns so far, padding included
        self.cache: Any = new_cache(module.config) if cached else None
        self._static: StaticSteps | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Every pass must be made within this. It is never held while a caller's own code runs."""
        with attached(self._module, partial(hooks_on, self._anatomy)), torch.inference_mode():
            yield

    @property
    def can_rewind(self) -> bool:
        return can_rewind(self.cache)

    def check(self, prefix: Prefix | None, prompts: Sequence[tuple[int, ...]]) -> None:
        """Refuse a prefix that these prompts and calls cannot go on from."""
        if prefix is None:
            return
        sequences = prefix.sequences * len(prompts) if len(prefix.sequences) == 1 else prefix.sequences
        continued = len(prompts) == len(sequences) and all(
            len(read) < len(ids) and ids[: len(read)] == read
            for read, ids in zip(sequences, prompts, strict=True)
        )
        if prefix.module is not self._module or not continued:
            raise InputError("The prefix must come from this model, and the prompt must continue it.")
        for call, read in zip(self._calls, sequences, strict=True):
            if call.untouched(len(read)) < len(read):
                raise InputError(
                    f"An edit or recording covers rows inside the prefix of {len(read)} tokens, which is not "
                    "run again. Give later rows, or leave the prefix out."
                )

    def resume(self, prefix: Prefix | None, prompts: Sequence[tuple[int, ...]]) -> None:
        """Start from a copy of the prefix's cache. A prefix of one sequence serves every prompt."""
        self.check(prefix, prompts)
        if prefix is None:
            return
        copies = len(prompts) // len(prefix.sequences)
        self._fed = max(map(len, prefix.sequences))
        self._pads = [self._fed - len(read) for read in prefix.sequences] * copies
        with torch.inference_mode():
            self.cache = forked(prefix.cache)
            if copies > 1:
                self._select([0] * copies)

    def start(self, sequences: Sequence[tuple[int, ...]], keep: int) -> Tensor:
        """Feed what no prefix held. Return the last `keep` rows of logits: [batch, keep, vocabulary]."""
        width = max(map(len, sequences))
        pads = [width - len(sequence) for sequence in sequences]
        if self._fed and pads != self._pads:
            raise InputError("Every job of a batch must add as many tokens to its prefix. Prefill others.")
        self._pads = pads
        ids = np.array([(row[0],) * (width - len(row)) + row for row in sequences])
        sliding = self._anatomy.sliding_window
        if len(ids) > 1 and not self._fed and width <= (sliding or width):
            self._read_shared(ids, width - max(keep, 1))
        ids = ids[:, self._fed :]
        is_rescaled = width > (self._anatomy.rescales_past or width)  # which a shorter chunk would not be
        # Past a sliding window transformers builds a mask of rows x tokens, so keep the rows few.
        slides = sliding and ids.shape[1] > max(sliding, _CHUNK)
        while (
            (slides or member_count() or self._anatomy.is_int8)
            and not is_rescaled
            and ids.shape[1] >= max(keep, 1) + (rows := self._chunk())
        ):
            self.cache = new_cache(self._module.config) if self.cache is None else self.cache
            self._forward(ids[:, :rows], keep=0)
            ids = ids[:, rows:]
        return self._forward(ids, keep)

    def step(self, going: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Feed one token to each of these sequences, and drop the rest. Return [going, vocabulary]."""
        if len(going) < len(self._calls):
            self._calls, self._pads = [self._calls[at] for at in going], [self._pads[at] for at in going]
            self._select(going)
        return self._forward(np.array(tokens)[:, None], keep=1)[:, 0]

    def extend(self, tokens: Sequence[int], as_steps: bool = False) -> Tensor:
        """Feed these tokens to the only sequence. Return [tokens, vocabulary].

        With `as_steps`, an 8-bit model gives the very logits that feeding them one by one would.
        """
        self._calls[0].row_by_row = as_steps and self._anatomy.is_int8
        if self._static and len(tokens) == 1:
            position = self._advance(np.array([tokens]), keep=1)
            return in_turn(partial(self._static.feed, tokens[0], position))
        return self._forward(np.array([tokens]), keep=len(tokens))[0]

    def use_static_cache(self, longest: int) -> bool:
        """Take single steps in a static cache of this length, where the model's owner wants one."""
        (call,), anatomy = self._calls, self._anatomy
        can_be = call.defers and anatomy.packed_windows == {} and member_count() < 2
        if can_be and call.recorder and wants_static_cache(self._module) and not self._static:
            self._static = StaticSteps(self._module, anatomy, self.cache, call.recorder, longest)
        return self._static is not None

    def flush(self) -> None:
        """Call this before the recorder is read."""
        if self._static:
            self._static.flush(self._fed)

    def whole_pass(self, sequence: tuple[int, ...], keep: int) -> Pass:
        """In place of `start`: all that is left of the only sequence, for the caller to pack with others."""
        self._pads, ids = [0], np.array([sequence[self._fed :]])
        self._advance(ids, keep)
        end_with_next_pass(self.cache)
        return Pass(ids[0], self._calls[0], self.cache, keep)

    def rewind(self, count: int) -> None:
        """Take back the last tokens that `extend` fed."""
        if count:
            (call,) = self._calls
            self._fed -= count
            rewind(self.cache, self._fed)
            call.positions = range(call.positions.start, self._fed)
            if call.recorder:
                call.recorder.rewind(self._fed, count)

    def _chunk(self) -> int:
        """Tokens of a long prompt for one pass. Other requests wait for it between two tokens of theirs."""
        if self._anatomy.is_int8:
            return INT8_CHUNK
        return _SHARED_CHUNK if member_count() > 1 and self._device.type == "cpu" else _CHUNK

    def _read_shared(self, ids: np.ndarray, limit: int) -> None:
        """Feed the first columns once for each distinct beginning, and give each sequence its copy."""
        calls, pads = self._calls, self._pads
        limit = min(pad + call.untouched(limit - pad) for call, pad in zip(calls, pads, strict=True))
        rows = [(-1,) * pad + tuple(row[pad:]) for pad, row in zip(pads, ids.tolist(), strict=True)]
        slots: list[int] = []  # where each sequence is in the cache
        for stop in shared_stages(rows, limit):
            leaders = list({row[:stop]: at for at, row in enumerate(rows)}.values())
            if slots:
                self._select([slots[at] for at in leaders])
            elif self.cache is None:
                self.cache = new_cache(self._module.config)
            self._calls, self._pads = [Call() for _ in leaders], [pads[at] for at in leaders]
            self._forward(ids[leaders, self._fed : stop], keep=0)
            slot_of = {rows[at][:stop]: slot for slot, at in enumerate(leaders)}
            slots = [slot_of[row[:stop]] for row in rows]
        if slots:
            self._select(slots)
        self._calls, self._pads = calls, pads

    def _select(self, slots: Sequence[int]) -> None:
        self.cache.reorder_cache(to_device(slots, self._device))

    def _forward(self, ids: np.ndarray, keep: int) -> Tensor:
        self.flush()
        start = self._advance(ids, keep)
        if (
            member_count()
            and len(ids) == 1
            and not self._pads[0]
            and self._anatomy.packed_windows is not None
        ):
            own = Pass(ids[0], self._calls[0], self.cache, keep)
            return batched(Packer(self._module, self._anatomy), own)[None]
        return in_turn(partial(self._padded_pass, ids, start, keep))

    def _advance(self, ids: np.ndarray, keep: int) -> int:
        """Move each call on to these tokens, and return the first one's column."""
        vocabulary = len(self._module.get_input_embeddings().weight)
        if not 0 <= ids.min() <= ids.max() < vocabulary:
            raise InputError(
                f"Token ids run from {ids.min()} to {ids.max()}, but the model has {vocabulary} tokens. "
                "Use the model's own tokenizer."
            )
        start, self._fed = self._fed, self._fed + ids.shape[1]
        only_caches = not keep and not any(call.recorder for call in self._calls)
        for call, pad in zip(self._calls, self._pads, strict=True):
            call.positions = range(max(start - pad, 0), max(self._fed - pad, 0))
            call.last_layer = self._anatomy.depth - 1 if only_caches else None
        return start

    @torch.inference_mode()
    def _padded_pass(self, ids: np.ndarray, start: int, keep: int) -> Tensor:
        arguments = {self._anatomy.cache_argument: self.cache, "use_cache": self.cache is not None}
        positions = torch.arange(start, self._fed, device=self._device).expand(len(ids), -1)
        if any(self._pads):
            every = (
                torch.arange(self._fed, device=self._device) - to_device(self._pads, self._device)[:, None]
            )
            positions, arguments["attention_mask"] = every[:, start:].clamp(min=0), (every >= 0).long()
        # Left to itself, Qwen-VL would shift them by the size of the last image that its owner showed it.
        arguments["position_ids"] = positions
        arguments |= self._anatomy.logits_argument(max(keep, 1))
        with calling(self._calls), suppress(CacheFilled):
            logits = self._module(input_ids=to_device(ids, self._device), **arguments).logits
            return logits[:, logits.shape[1] - keep :].to(torch.float32, copy=True)
        return torch.zeros(len(ids), 0, len(self._module.get_input_embeddings().weight))
