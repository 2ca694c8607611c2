"""The logit lens: what a head, a block or the whole residual stream adds directly to a token's logit."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from headtrace.engine.attachment import attached
from headtrace.engine.hooks import hooks_on
from headtrace.engine.linears import matrix_of, pushed_through
from headtrace.engine.model import Model
from headtrace.engine.norms import frozen_norm
from headtrace.engine.placement import index_select, to_device
from headtrace.engine.recording import Recording, Stream
from headtrace.engine.rows import within
from headtrace.errors import InputError


@torch.inference_mode()
def head_logits(
    model: Model,
    recording: Recording,
    tokens: Sequence[int] | Tensor | None = None,
    rows: range | None = None,
) -> Tensor:
    """Each recorded head's output, through its projection, the frozen norms and the unembedding.

    `tokens` gives one token id per row, for a result of [heads, rows]; or k ids per row, for
    [heads, rows, k]; or None, for [heads, rows, vocabulary]. `rows` are absolute positions, by
    default all that were recorded. Biases and any final scaling or cap on the logits are left out.
    """
    rows = recording.rows if rows is None else rows
    if rows.start < recording.rows.start or rows.stop > recording.rows.stop:
        raise InputError(f"Rows {rows!r} were not all recorded. The recording has {recording.rows!r}.")
    at = within(rows, recording.rows)
    unembedding = matrix_of(model.module.get_output_embeddings())
    written: dict[int, Tensor] = {}
    for layer in {one.layer for one in recording.heads}:
        slots = [slot for slot, one in enumerate(recording.heads) if one.layer == layer]
        written.update(zip(slots, _written(model, recording, layer, slots, at), strict=True))
    device = "cpu" if unembedding is None else unembedding.device
    writes = torch.stack([written[slot].to(device) for slot in sorted(written)])  # [heads, rows, hidden]
    writes = frozen_norm(model.anatomy.final_norm, writes, recording.norm_scales[None][at])
    ids = None if tokens is None else _ids(tokens, rows)
    if unembedding is None:
        return _unembedded(model, writes, ids, centred=False)
    if ids is None:
        return (writes @ unembedding.float().T).cpu()
    return torch.einsum(
        "hrd,r...d->hr...", writes, unembedding[to_device(ids, unembedding.device)].float()
    ).cpu()


@torch.inference_mode()
def stream_logits(model: Model, recording: Recording, tokens: Sequence[int] | Tensor) -> Stream:
    """The residual stream and each block's share of it, through the frozen final norm and the unembedding.

    `tokens` gives one id or k ids per recorded row, for tensors of [layers, rows] or [layers, rows, k].
    The unembedding is centred, so a logit is relative to the mean over the vocabulary. Biases are left out.
    """
    parts, head, ids = recording.stream, model.module.get_output_embeddings(), _ids(tokens, recording.rows)
    normed = (frozen_norm(model.anatomy.final_norm, part, recording.norm_scales[None]) for part in parts)
    if (unembedding := matrix_of(head)) is None:
        return Stream(*(_unembedded(model, part, ids, centred=True) for part in normed))
    directions = unembedding[ids.to(unembedding.device)].float() - unembedding.mean(0, dtype=torch.float32)
    return Stream(*(torch.einsum("lrd,r...d->lr...", part, directions.cpu()) for part in normed))


def _ids(tokens: Sequence[int] | Tensor, rows: range) -> Tensor:
    ids = torch.as_tensor(tokens, dtype=torch.long, device="cpu")
    if ids.ndim == 0 or len(ids) != len(rows):
        raise InputError(f"The lens needs tokens for each of {len(rows)} rows, but got {tuple(ids.shape)}.")
    return ids


def _written(model: Model, recording: Recording, number: int, slots: list[int], at: slice) -> Tensor:
    """What these recorded heads of one layer leave in the residual stream: [heads, rows, hidden]."""
    layer, z = model.anatomy.layers[number], index_select(recording.outputs[:, at], slots)
    indices, z = [recording.heads[slot].index for slot in slots], z[..., : layer.head_width]
    if (weight := matrix_of(layer.projection)) is not None:
        weight = weight.T.unflatten(0, (layer.heads, -1))
        pairs = zip(z.to(weight.device), indices, strict=True)
        written = torch.stack([own @ weight[index].float() for own, index in pairs])
    else:  # each head alone goes through the layer itself, which so is never unpacked
        alone = z.new_zeros(*z.shape[:2], layer.heads, layer.head_width)
        alone[range(len(slots)), :, indices] = z
        written = _through(model, layer.projection, alone.flatten(2))
    if layer.norm_after is not None:
        written = frozen_norm(layer.norm_after, written, recording.norm_scales[number][at])
    return written * (layer.residual_scale * layer.later_scale)


def _unembedded(model: Model, shares: Tensor, ids: Tensor | None, centred: bool) -> Tensor:
    """Through a quantised or adapted unembedding, which gives whole rows of logits: one share at a time."""
    found = []
    for share in shares:
        logits = _through(model, model.module.get_output_embeddings(), share).cpu()
        logits = logits - logits.mean(-1, keepdim=True) if centred else logits
        found.append(logits if ids is None else logits.gather(1, ids.reshape(len(ids), -1)).view(ids.shape))
    return torch.stack(found)


def _through(model: Model, part: nn.Module, rows: Tensor) -> Tensor:
    with attached(model.module, partial(hooks_on, model.anatomy)):
        return pushed_through(model.module, part, rows)
