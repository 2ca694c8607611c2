"""Load a checkpoint's tokenizer, for a language model or an encoder."""

from typing import Any

from transformers import AutoTokenizer

_FEWEST_TOKENS = 16  # beside the added ones


def load_tokenizer(source: str, revision: str | None = None) -> Any:
    """As transformers does, it raises `OSError` where files are missing."""
    # Where mistral-common is installed, tekken.json would otherwise give a tokenizer that has no offsets.
    tokenizer = AutoTokenizer.from_pretrained(
        source, revision=revision, trust_remote_code=False, mistral_format=False
    )
    # Given no files, transformers makes an empty one of the model's kind, to which all words are the same.
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < _FEWEST_TOKENS:
        raise OSError("Its tokenizer's files are missing.")
    return tokenizer
