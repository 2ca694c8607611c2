"""Attention weights, from the queries that were kept and the keys in llama.cpp's cache."""

from collections.abc import Iterator

import numpy as np

from headtrace.backends.llamacpp.library import copy_of

_BLOCK = 2**18  # weights at a time, which stay in a processor's cache


def cached(address: int, length: int) -> np.ndarray:
    """[key heads, tokens, width]: a layer's keys or values."""
    return copy_of(address)[:, :length].astype(np.float32)


def last_row(queries: np.ndarray, head: int, keys: int, length: int) -> np.ndarray:
    """[tokens]: one head's weights. `queries` are the last token's, [heads, width], and already scaled."""
    groups = copy_of(keys)  # only one group is converted, since that is most of the cost
    own = groups[head * len(groups) // len(queries), :length].astype(np.float32)
    ((_, _, weights),) = weight_blocks(queries[None, [head]], own[None])
    return weights[0, 0]


def weight_blocks(queries: np.ndarray, keys: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yield heads, rows and their weights, [heads, rows, tokens].

    `queries` are [rows, heads, width], already scaled, and belong to the last of the keys' tokens.
    """
    (rows, heads, width), (groups, length, _) = queries.shape, keys.shape
    size = heads // groups  # of the heads that share keys
    step = max(_BLOCK // (size * length), 16)
    for start in range(0, rows, step):
        block = slice(start, min(start + step, rows))
        first = length - rows + start  # the position of the block's first row
        is_later = np.arange(length - first) > np.arange(block.stop - start)[:, None]
        for group, own_keys in enumerate(keys):
            sharing = slice(group * size, (group + 1) * size)
            scores = queries[block, sharing].swapaxes(0, 1).reshape(-1, width) @ own_keys.T
            weights = scores.reshape(size, -1, length)
            weights[..., first:][:, is_later] = -np.inf
            weights -= weights.max(-1, keepdims=True)
            np.exp(weights, out=weights)
            weights /= weights.sum(-1, keepdims=True)
            yield sharing, block, weights
