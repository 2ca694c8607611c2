"""The one attention function. Fused attention does the bulk; only named heads and rows are spelled out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from headtrace.engine.call import CURRENT, CacheFilled, Call, Packed
from headtrace.engine.onednn import causal_attention, is_slow_in_torch, pairwise_products
from headtrace.engine.placement import index_on, index_select
from headtrace.engine.recorder import Deferred, Recorder
from headtrace.engine.rows import overlap, within

NAME = "headtrace"
# Explicit rows are computed in blocks of about this many scores, which keeps memory linear in length.
_BLOCK_SCORES = 2**21
_FEW_ROWS = 128


def register(name: str, function: Callable[..., Any]) -> None:
    """Make an attention function known to transformers under this name. It is safe to repeat."""
    AttentionInterface.register(name, function)
    # Without a mask function under the same name, padding and sliding windows vanish silently.
    AttentionMaskInterface.register(name, sdpa_mask)


@dataclass(frozen=True)
class Inputs:
    """One sequence's inputs to one layer's attention."""

    layer: int
    query: Tensor  # [heads, rows, width]
    key: Tensor  # [key heads, columns, width]; the cache's own tensor, so never written to
    value: Tensor
    mask: Tensor | None  # [1 or heads, rows, columns]; None means causal
    scaling: float
    softcap: float | None
    sinks: Tensor | None  # [heads]
    rows: range

    @classmethod
    def of(
        cls,
        layer: int,
        batch: tuple[Tensor, Tensor, Tensor, Tensor | None],
        item: int,
        rows: range,
        **given: Any,
    ) -> Self:
        """One sequence of a batch's queries, keys, values and mask, without its padding."""
        query, key, value, mask = batch
        own, columns = slice(-len(rows), None), slice(-rows.stop, None)
        if mask is not None:
            mask = mask[item % len(mask), :, own, : key.shape[2]][..., columns]
        scaling = query.shape[-1] ** -0.5 if given.get("scaling") is None else given["scaling"]
        tensors = query[item, :, own], key[item, :, columns], value[item, :, columns]
        return cls(layer, *tensors, mask, scaling, given.get("softcap"), given.get("s_aux"), rows)

    @property
    def columns(self) -> range:
        # Sliding layers drop their oldest keys, so count back from the newest.
        return range(self.rows.stop - self.key.shape[1], self.rows.stop)

    def shared(self, tensor: Tensor, heads: Sequence[int]) -> Tensor:
        """The key or value of each of these query heads, in float32."""
        group = self.query.shape[0] // tensor.shape[0]
        return index_select(tensor, [head // group for head in heads]).float()


def attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """transformers' attention interface: [batch, heads, rows, width] in, [batch, rows, heads, width] out."""
    # With no call of ours in this thread, the owner is using the model: give plain attention.
    ours = CURRENT.get()
    calls = ours or [Call(positions=range(key.shape[2] - query.shape[2], key.shape[2]))] * len(query)
    layer: Any = getattr(module, "layer_idx", None)
    # In a packed pass the model has no cache, so each sequence's own is filled here.
    packed = [(call, *_cached(call.packed, layer, key, value)) for call in calls if call.packed]
    if layer is not None and layer == calls[0].last_layer:
        raise CacheFilled
    if not packed:
        return _attend(module, calls, bool(ours), query, key, value, attention_mask, **kwargs), None
    parts = [
        _attend(module, [call], True, query[:, :, rows], keys, values, mask, **kwargs)
        for call, rows, keys, values, mask in packed
    ]
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0], None


def _cached(
    packed: Packed, layer: int, key: Tensor, value: Tensor
) -> tuple[slice, Tensor, Tensor, Tensor | None]:
    """A sequence's rows of the pass, and all its keys and values so far with their mask."""
    key, value = key[:, :, packed.rows], value[:, :, packed.rows]
    if packed.cache is not None:
        key, value = packed.cache.layers[layer].update(key, value)
    return packed.rows, key, value, _packed_mask(packed, layer, key)


def _packed_mask(packed: Packed, layer: int, key: Tensor) -> Tensor | None:
    """None where the fused kernel's own rule is right: one row sees all, and a square is causal."""
    rows, columns, window = packed.rows.stop - packed.rows.start, key.shape[2], packed.windows.get(layer)
    if window not in packed.masks:
        if rows in (1, columns) and columns <= (window or columns):
            return None
        mask = torch.ones(1, 1, rows, columns, dtype=torch.bool, device=key.device).tril(columns - rows)
        packed.masks[window] = mask.triu(columns - rows - window + 1) if window else mask
    return packed.masks[window].to(key.device)


def _attend(
    module: nn.Module,
    calls: Sequence[Call],
    is_ours: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **kwargs: Any,
) -> Tensor:
    layer: Any = getattr(module, "layer_idx", None)
    every_head = range(query.shape[1])
    softcap, sinks, scaling = kwargs.pop("softcap", None), kwargs.pop("s_aux", None), kwargs.get("scaling")
    if (callers := calls[0].callers) is not None:
        callers.append((module, query.shape[1]))
    if shifted := [(item, call) for item, call in enumerate(calls) if call.active(layer, "query")]:
        query = query.clone()
        for item, call in shifted:
            own = query[item, :, -len(call.positions) :]
            own.copy_(call.apply(layer, "query", own, every_head, call.positions, range(0)))

    def inputs(item: int) -> Inputs:
        batch, positions = (query, key, value, attention_mask), calls[item].positions
        return Inputs.of(layer, batch, item, positions, scaling=scaling, softcap=softcap, s_aux=sinks)

    # The fused kernel knows neither caps nor sinks.
    explicit = softcap is not None or sinks is not None or callers is not None
    if explicit:
        z = query.new_zeros(len(query), query.shape[2], query.shape[1], value.shape[-1])
    elif calls[0].row_by_row and query.shape[2] > 1:
        ends = enumerate(range(key.shape[2] - query.shape[2] + 1, key.shape[2] + 1))
        steps = ((query[:, :, at : at + 1], key[:, :, :end], value[:, :, :end]) for at, end in ends)
        z = torch.cat([_folded(*step, None, scaling) for step in steps], 1)
    elif is_ours and query.shape[2] <= _FEW_ROWS and _folds(query, key, attention_mask):
        z = _folded(query, key, value, attention_mask, scaling)
    elif is_ours and is_slow_in_torch(query) and _is_one_causal(query, key, attention_mask):
        mask = None if attention_mask is None else attention_mask[0, 0]
        z = causal_attention(query[0].float(), key[0].float(), value[0].float(), mask, inputs(0).scaling)
        z = z[None].to(query.dtype)
    elif is_ours and query.is_cpu and attention_mask is not None and key.shape[-1] == value.shape[-1]:
        mask = attention_mask[..., : key.shape[2]]  # transformers would copy the cache for each shared head
        z = scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=True)
        z = z.transpose(1, 2).contiguous()
    else:
        z, _ = sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)

    for item, call in enumerate(calls):
        if explicit and call.positions:
            _write(z[item], inputs(item), every_head, call.positions, call)
        elif edits := call.active(layer, "scores") + call.active(layer, "weights"):
            hull = range(min(edit.rows.start for edit in edits), max(edit.rows.stop for edit in edits))
            _write(z[item], inputs(item), sorted(call.reweighted(layer)), overlap(hull, call.positions), call)
        # Recording never writes to z, so it cannot change what the model says.
        recorder = call.recorder
        if not (recorder and (layer in recorder.indices or recorder.record.regions)):
            continue
        rows, is_plain = call.recorded_rows(), attention_mask is None or attention_mask.dtype == torch.bool
        if call.defers and is_plain and rows == call.positions and len(rows) <= _FEW_ROWS:
            if layer not in recorder.deferred:
                work = partial(_record_steps, layer, inputs(item).scaling, softcap, sinks)
                recorder.deferred[layer] = Deferred(work, rows.start)
            own = query[0].transpose(0, 1)
            recorder.deferred[layer].add(own.clone() if call.packed else own, key)
        elif rows:
            recorder.flush([layer])
            is_causal = call.packed and layer not in call.packed.windows
            _record(recorder, replace(inputs(item), mask=None) if is_causal else inputs(item), call, rows)
    return z


def _record_steps(
    layer: int,
    scaling: float,
    softcap: float | None,
    sinks: Tensor | None,
    recorder: Recorder,
    steps: Deferred,
) -> None:
    query, key = torch.cat(steps.queries).transpose(0, 1), steps.key[0]
    rows = range(steps.start, steps.start + query.shape[1])
    # Recording never reads the values.
    _record(
        recorder,
        Inputs(layer, query.to(key.dtype), key, key, None, scaling, softcap, sinks, rows),
        Call(),
        rows,
    )


def _record(recorder: Recorder, inputs: Inputs, call: Call, wanted: range) -> None:
    record, layer, heads = recorder.record, inputs.layer, recorder.indices.get(inputs.layer, [])
    if record.keys and heads:
        recorder.add_keys(layer, inputs.columns, inputs.shared(inputs.key, heads) * inputs.scaling)
    kept = heads if record.patterns else []
    if not (kept or record.regions):
        return
    # An edit is always handed all its heads, also those that are not recorded.
    needed = [*kept, *sorted(call.reweighted(layer) - set(kept))]
    needed = list(range(len(inputs.query))) if record.regions else needed
    pooled = []
    for rows, weights in explicit_weights(inputs, needed, wanted, call):
        if kept:
            own = weights if needed == kept else index_select(weights, [needed.index(head) for head in kept])
            recorder.add_pattern(layer, rows, inputs.columns, own)
        if record.regions:
            pooled.append(recorder.pooled(inputs.columns, weights))
    if pooled:
        recorder.add("regions", layer, torch.cat(pooled, 1).transpose(0, 1))


def _is_one_causal(query: Tensor, key: Tensor, mask: Tensor | None) -> bool:
    if mask is None:
        return len(query) == 1 and query.shape[2] == key.shape[2]
    return len(query) == mask.shape[1] == 1 and mask.dtype == torch.bool


def _folds(query: Tensor, key: Tensor, mask: Tensor | None) -> bool:
    """Given a mask, transformers copies the whole cache for each shared head. A CPU also reads it anew."""
    is_step_on_cpu = query.shape[2] == 1 and query.is_cpu
    return query.shape[1] > key.shape[1] and (mask is not None or is_step_on_cpu)


def _folded(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float | None) -> Tensor:
    """Fused attention in which the heads that share a key are rows of one head."""
    batch, heads, rows, width = query.shape
    group = heads // key.shape[1]
    if mask is not None:
        mask = mask[..., : key.shape[2]].to(query.device)
        is_shared = mask.shape[1] == 1
        mask = mask.repeat(1, 1, group, 1) if is_shared else mask.unflatten(1, (-1, group)).flatten(2, 3)
    query = query.reshape(batch, key.shape[1], group * rows, width)
    z = scaled_dot_product_attention(query, key, value, mask, scale=scaling or width**-0.5)
    return z.reshape(batch, heads, rows, -1).transpose(1, 2).contiguous()


def _write(z: Tensor, inputs: Inputs, heads: Sequence[int], rows: range, call: Call) -> None:
    """Compute these heads and rows explicitly, into z: [rows, heads, width]."""
    z = z[-len(inputs.rows) :]
    value = inputs.shared(inputs.value, heads)
    for block, weights in explicit_weights(inputs, heads, rows, call):
        z[within(block, inputs.rows), index_on(tuple(heads), z.device)] = (
            (weights @ value).transpose(0, 1).to(z.dtype)
        )


def explicit_weights(
    inputs: Inputs, heads: Sequence[int], rows: range, call: Call
) -> Iterator[tuple[range, Tensor]]:
    """Edited attention weights, [heads, block of rows, columns]. In float32, as q.k can overflow float16."""
    columns, picked = inputs.columns, list(heads)
    # With all heads, those that share a key are rows of one product, so the cache is not copied for each.
    is_all = picked == list(range(len(inputs.query)))
    key = inputs.key.float() if is_all else inputs.shared(inputs.key, heads)
    step = max(1, _BLOCK_SCORES // (len(heads) * len(columns)))
    for start in range(rows.start, rows.stop, step):
        block = range(start, min(start + step, rows.stop))
        query = index_select(inputs.query[:, within(block, inputs.rows)], picked).float() * inputs.scaling
        scores = pairwise_products(query.reshape(len(key), -1, key.shape[2]), key).view(
            len(picked), len(block), -1
        )
        if inputs.softcap is not None:
            scores = torch.tanh(scores / inputs.softcap) * inputs.softcap
        scores = call.apply(inputs.layer, "scores", scores, heads, block, columns)
        scores = _masked(scores, inputs, picked, block)
        if inputs.sinks is not None:
            sinks = index_select(inputs.sinks, picked)[:, None, None].float().expand(-1, len(block), 1)
            scores = torch.cat([scores, sinks], dim=-1)
        weights = scores.softmax(-1)[..., : len(columns)]
        yield block, call.apply(inputs.layer, "weights", weights, heads, block, columns)


def _masked(scores: Tensor, inputs: Inputs, heads: list[int], block: range) -> Tensor:
    if inputs.mask is None:
        if block.start >= inputs.columns.stop - 1:
            return scores  # the newest row sees every key
        # Only the keys after the block's first row can be in a row's future.
        later = scores[..., block.start + 1 - inputs.columns.start :]
        is_future = torch.ones(later.shape[1:], dtype=torch.bool, device=scores.device).triu()
        later.masked_fill_(is_future, torch.finfo(scores.dtype).min)
        return scores
    mask = inputs.mask[:, within(block, inputs.rows)].to(scores.device)
    mask = mask if len(mask) == 1 else index_select(mask, heads)
    if mask.dtype != torch.bool:
        return scores + mask
    # As masked_fill, which is many times slower on a CPU.
    return torch.minimum(scores, torch.where(mask, torch.inf, torch.finfo(scores.dtype).min).to(scores.dtype))
