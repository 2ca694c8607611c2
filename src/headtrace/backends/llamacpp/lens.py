"""The logit lens on a GGUF file: what a head adds directly to a token's logit, as `engine.lens` has it."""

from collections.abc import Sequence

import numpy as np

from headtrace.backends.llamacpp.file import GgufFile


class Lens:
    """It unpacks only the columns and rows of the weights that it is asked about."""

    def __init__(self, file: GgufFile, vocabulary: int) -> None:
        self._file, self._vocabulary = file, vocabulary
        self._hidden, self._heads = map(file.setting, ("{}.embedding_length", "{}.attention.head_count"))
        self._epsilon = file.setting("{}.attention.layer_norm_rms_epsilon")
        self._residual_scale = file.setting("{}.residual_scale") or 1.0
        self._gain = file.rows("output_norm.weight", 1)
        self._unembedding = "output.weight" if "output.weight" in file else "token_embd.weight"
        self._kept: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}

    def directions(self, tokens: Sequence[int], last_states: np.ndarray) -> np.ndarray:
        """[rows, hidden]: how each token's logit depends on the residual stream, with the norm frozen."""
        scales = np.sqrt(np.square(last_states).mean(-1, keepdims=True) + self._epsilon)
        return self._file.rows(self._unembedding, self._vocabulary, list(tokens)) * self._gain / scales

    def projection(self, layer: int) -> np.ndarray:
        """[heads, hidden, width]: from each head's output to the residual stream."""
        whole = self._file.rows(f"blk.{layer}.attn_output.weight", self._hidden) * self._residual_scale
        return whole.reshape(self._hidden, self._heads, -1).swapaxes(0, 1)

    def bias(self, layer: int) -> np.ndarray | float:
        """What a layer's attention adds that is no head's."""
        name = f"blk.{layer}.attn_output.bias"
        return self._file.rows(name, 1) * self._residual_scale if name in self._file else 0.0

    def shares(self, layer: int, heads: list[int], outputs: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """[heads, rows], from the outputs of the whole layer, [rows, all heads, width]."""
        if (key := (layer, tuple(heads))) not in self._kept:
            self._kept[key] = self.projection(layer)[heads]
        return (directions @ self._kept[key] * outputs[:, heads].swapaxes(0, 1)).sum(-1)
