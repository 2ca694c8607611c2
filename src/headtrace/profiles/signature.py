"""Tell whether two checkpoints are related, by what their heads do on one fixed text.

It needs no access to the weights, so it serves quantised copies and adapters as it does fine-tunes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headtrace.backends.engines import backend_for
from headtrace.backends.protocols import LanguageModel
from headtrace.heads import Head
from headtrace.prompts.prompt_format import PromptFormat

# Stored signatures depend on these three.
_TEXT = "The Velmor bridge opened in 1987. It is 412 m long. When did it open? The Velmor bridge opened in"
SIGNATURE_ROWS, _FLOOR = 4, 1e-6


def signature_of(model: LanguageModel, heads: Sequence[Head]) -> np.ndarray:
    """[heads, rows x tokens]: each head's log attention from the last rows, and 0 where it cannot look."""
    ids = signature_ids(model.tokenizer)[: model.window]
    (attention,) = backend_for(model, PromptFormat(model.tokenizer), tuple(heads)).last_attention(
        [ids], SIGNATURE_ROWS
    )
    return signature_from(attention)


def signature_ids(tokenizer: Any) -> list[int]:
    """The tokens of the fixed text."""
    return tokenizer(_TEXT, add_special_tokens=False)["input_ids"]


def signature_from(attention: np.ndarray) -> np.ndarray:
    """The signature, from the attention of those tokens' last rows: [heads, rows, tokens]."""
    # In any trained model heads rest on the first token, so that tells nothing.
    patterns = attention[..., 1:]
    logs = np.ma.masked_array(np.log(patterns + _FLOOR), patterns == 0)
    centred = logs - logs.mean(-1, keepdims=True)
    return (centred / (centred.std((1, 2), keepdims=True) + 1e-9)).filled(0).reshape(len(logs), -1)


def likeness(ours: np.ndarray, theirs: np.ndarray) -> float:
    """From about 0 for unrelated weights to 1 for the same. What all heads have in common is left out."""
    if ours.shape != theirs.shape:  # the tokenizers differ
        return 0.0
    first, second = (signature - signature.mean(0, dtype=np.float32) for signature in (ours, theirs))
    sizes = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(1) / (sizes + 1e-9)))
