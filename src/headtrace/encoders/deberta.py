"""Spare a DeBERTa of our own the work that it repeats or throws away."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

_BLOCK = 48  # tokens whose position scores are one product


def use_fused_attention(module: nn.Module) -> None:
    """v3 projects its whole table of positions in each layer of each call, and scores every distance."""
    for layer in module.modules():
        is_v3 = getattr(layer, "share_att_key", False) and set(layer.pos_att_type) == {"c2p", "p2c"}  # type: ignore[arg-type]
        if is_v3 and hasattr(layer, "disentangled_attention_bias"):
            vars(layer)["forward"] = partial(_attention, layer, [])


def classify_from_first_token(module: Any) -> None:
    """A DeBERTa classifier reads only that token, so its last layer need not finish the others."""
    if hasattr(module, "deberta") and hasattr(module, "pooler"):
        last = module.deberta.encoder.layer[-1].attention.output
        last.register_forward_pre_hook(lambda _, inputs: tuple(rows[:, :1] for rows in inputs))


def _attention(
    layer: Any,
    tables: list[Tensor],
    hidden: Tensor,
    mask: Tensor,
    _keeps_weights: bool = False,
    *,
    relative_pos: Tensor,
    rel_embeddings: Tensor,
    **_: Any,
) -> tuple[Tensor, None]:
    def by_head(rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (layer.num_attention_heads, -1)).transpose(-2, -3)

    query, key, value = (by_head(own(hidden)) for own in (layer.query_proj, layer.key_proj, layer.value_proj))
    span, scale = layer.pos_ebd_size, (3 * query.shape[-1]) ** -0.5
    if not tables:
        tables += [own(rel_embeddings[: 2 * span]) * scale for own in (layer.key_proj, layer.query_proj)]
    # From the farthest column behind a row to the farthest ahead, and one more that is never read.
    behind, ahead = relative_pos[0, -1], relative_pos[0, 0]
    distances = torch.cat([behind, ahead[1:], ahead[-1:]])
    of_query, of_key = (
        _by_distance(
            content, by_head(table.index_select(0, (span + sign * distances).clamp(0, 2 * span - 1)))
        )
        for content, table, sign in zip((query, key), tables, (1, -1), strict=True)
    )
    bias = of_query.add_(of_key.mT)
    if len(hidden) > 1:  # one input has no padding
        bias.masked_fill_(~mask.bool(), torch.finfo(bias.dtype).min)
    mixed = scaled_dot_product_attention(query, key, value, bias, scale=scale)
    return mixed.transpose(1, 2).flatten(2), None


def _by_distance(content: Tensor, table: Tensor) -> Tensor:
    """[..., i, j] is row i of `content` times row j - i + length - 1 of `table`."""
    length, blocks = content.shape[-2], []
    for start in range(0, length, _BLOCK):
        rows, end = min(_BLOCK, length - start), 2 * length - start
        scores = content[..., start : start + rows, :] @ table[:, end - length - rows : end].mT
        # Read with rows that are one shorter, each starts one column further to the left.
        blocks.append(scores.flatten(-2)[..., rows - 1 : -1].unflatten(-1, (rows, -1))[..., :length])
    return torch.cat(blocks, -2)
