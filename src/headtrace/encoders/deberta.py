"""Spare a DeBERTa of our own the work that it repeats or throws away."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def keep_position_tables(module: nn.Module) -> None:
    """v3 projects its whole table of positions in each layer of each call. Have it do so once."""
    for layer in module.modules():
        is_v3 = getattr(layer, "share_att_key", False) and set(layer.pos_att_type) == {"c2p", "p2c"}  # type: ignore[arg-type]
        if is_v3 and hasattr(layer, "disentangled_attention_bias"):
            vars(layer)["disentangled_attention_bias"] = partial(_position_scores, layer, [])


def classify_from_first_token(module: Any) -> None:
    """A DeBERTa classifier reads only that token, so its last layer need not finish the others."""
    if hasattr(module, "deberta") and hasattr(module, "pooler"):
        last = module.deberta.encoder.layer[-1].attention.output
        last.register_forward_pre_hook(lambda _, inputs: tuple(rows[:, :1] for rows in inputs))


def _position_scores(
    layer: Any,
    tables: list[Tensor],
    query: Tensor,
    key: Tensor,
    distances: Tensor,
    embeddings: Tensor,
    terms: int,
) -> Tensor:
    """[batch x heads, rows, columns], from `query` and `key` of [batch x heads, tokens, width]."""
    heads, span, length = layer.num_attention_heads, layer.pos_ebd_size, query.shape[1]
    if not tables:
        scale = (query.shape[-1] * terms) ** -0.5
        for projection in (layer.key_proj, layer.query_proj):
            tables.append(layer.transpose_for_scores(projection(embeddings[None, : 2 * span]), heads) * scale)
    # A short input reaches only the middle of the table, whose far entries each stand for many distances.
    reach = int(distances.max()) + 1 if distances.is_cpu else length
    low, high = max(span - reach, 0), min(span + reach, 2 * span)

    def scores(content: Tensor, table: Tensor, sign: int) -> Tensor:
        at = (sign * distances.view(length, length) + span).clamp(0, 2 * span - 1) - low
        by_position = content.unflatten(0, (-1, heads)) @ table[:, low:high].mT
        return torch.gather(by_position.flatten(0, 1), -1, at.expand(len(content), -1, -1))

    return scores(query, tables[0], 1) + scores(key, tables[1], -1).mT
