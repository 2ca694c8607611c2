"""Score passages for a question with a cross-encoder or a sentence-embedding model."""

import json
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification
from transformers.utils import cached_file

from headtrace.encoders.encoder import LONGEST_INPUT, Encoder, loading, placed_beside
from headtrace.encoders.stored_embeddings import stored_embeddings
from headtrace.errors import ModelError
from headtrace.jobs.batching import in_chunks

_AT_ONCE = 512  # texts whose tokens are held together
_POOLINGS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1),
    "mean": lambda states, mask: (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
    "lasttoken": lambda states, mask: states[torch.arange(len(states)), mask.sum(1) - 1],
}
_lock = threading.Lock()


@dataclass(frozen=True)
class PassageScorer:
    """A model that is loaded on first use, and shared by the whole process. Threads can share it."""

    name: str  # on the hub, or a folder
    beside: Any = None  # a transformers model, or None to run on the CPU

    @property
    def is_cross_encoder(self) -> bool:
        with _lock:
            return isinstance(_loaded(self.name, *placed_beside(self.beside)), _CrossEncoder)

    def scores(self, question: str, texts: Sequence[str]) -> np.ndarray:
        """Higher is better: a cross-encoder's logits, or the similarity of embeddings.

        A text that is longer than the model's window is scored in windows, and takes the best.
        """
        if not texts:
            return np.zeros(0)
        with _lock:
            return np.array(_loaded(self.name, *placed_beside(self.beside)).scores(question, texts))


@cache
def _loaded(name: str, device: torch.device, dtype: torch.dtype) -> "_CrossEncoder | _Embedder":
    try:
        with loading(name) as source:
            kinds = AutoConfig.from_pretrained(source, trust_remote_code=False).architectures or ()
        classifies = any(kind.endswith("ForSequenceClassification") for kind in kinds)
        return (_CrossEncoder if classifies else _Embedder)(name, device, dtype)
    except ModelError as error:
        raise ModelError(
            f"Cannot score passages with {name!r}: {error} Name a cross-encoder, such as "
            "cross-encoder/ms-marco-MiniLM-L6-v2, or a sentence-transformers model."
        ) from error


class _CrossEncoder:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self._encoder = Encoder(AutoModelForSequenceClassification, name, device, dtype)
        if not self._encoder.is_trained or self._encoder.module.config.num_labels > 2:
            raise ModelError("It is not trained to give one score for a pair of texts.")

    def scores(self, question: str, texts: Sequence[str]) -> list[float]:
        scores = []
        for chunk in in_chunks(len(texts), _AT_ONCE):
            grids = [self._encoder.pair_windows(texts[at], question, query_first=True) for at in chunk]
            logits = iter(self._encoder.run([pair for grid in grids for pair in chain(*grid)], _logit))
            scores += [max(islice(logits, sum(map(len, grid)))) for grid in grids]
        return scores


def _logit(output: Any, _: torch.Tensor) -> torch.Tensor:
    logits = output.logits
    return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]


class _Embedder:
    """It follows the files in which sentence-transformers describes a model."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self._pool = _POOLINGS[pooling := _pooling(name)]
        longest = _settings(name, "sentence_bert_config.json").get("max_seq_length") or LONGEST_INPUT
        self._encoder = Encoder(AutoModel, name, device, dtype, min(longest, LONGEST_INPUT))
        general = _settings(name, "config_sentence_transformers.json")
        self._is_cosine = general.get("similarity_fn_name") != "dot"
        prompts = {role: text for role, text in (general.get("prompts") or {}).items() if text}
        # The E5 models need prefixes, which only their cards state.
        if not prompts and re.search(r"(?i)(?<![a-z\d])e5[-_](?:small|base|large)(?!-instruct)", name):
            prompts = {"query": "query: ", "passage": "passage: "}
        self._query_prefix = prompts.get("query", "")
        self._passage_prefix = prompts.get("document") or prompts.get("passage", "")
        self._identity = [*self._encoder.identity, pooling, longest, self._is_cosine, self._passage_prefix]

    def scores(self, question: str, texts: Sequence[str]) -> list[float]:
        (asked,) = self._embedded([question], self._query_prefix)
        embed = partial(self._embedded, prefix=self._passage_prefix)
        chunks = (texts[start : start + _AT_ONCE] for start in range(0, len(texts), _AT_ONCE))
        found = (vectors for chunk in chunks for vectors in stored_embeddings(self._identity, chunk, embed))
        return [(vectors.reshape(-1, asked.shape[1]) @ asked.T).max() for vectors in found]

    def _embedded(self, texts: Sequence[str], prefix: str) -> list[np.ndarray]:
        """For each text, [its windows, the embedding's size]."""
        windows = [self._encoder.windows(text, prefix) for text in texts]
        vectors = self._encoder.run(list(chain(*windows)), self._pooled)
        return np.split(vectors, np.cumsum(list(map(len, windows)))[:-1])

    def _pooled(self, output: Any, mask: torch.Tensor) -> torch.Tensor:
        pooled = self._pool(output.last_hidden_state.float(), mask)
        return torch.nn.functional.normalize(pooled) if self._is_cosine else pooled


def _pooling(name: str) -> str:
    steps = {step["type"].rpartition(".")[2]: step["path"] for step in _settings(name, "modules.json")}
    if "Pooling" not in steps:
        raise ModelError("It is no classifier, and has no modules.json that says how to pool its tokens.")
    pooling = _settings(name, f"{steps['Pooling']}/config.json")
    # Older releases have a flag for each way to pool.
    flags = [re.sub("^pooling_mode_|_tokens?$", "", key) for key, on in pooling.items() if on is True]
    mode = pooling.get("pooling_mode") or "+".join(flag for flag in flags if flag != "include_prompt")
    unknown = sorted(set(steps) - {"Transformer", "Pooling", "Normalize"})
    if unknown or str(mode) not in _POOLINGS:
        raise ModelError(f"Its {', '.join(unknown) or f'pooling by {mode}'} step is not supported.")
    return mode


def _settings(name: str, file: str) -> Any:
    """One of a model's JSON files. It is empty where the model has none."""
    with loading(name) as source:
        path = cached_file(source, file, _raise_exceptions_for_missing_entries=False)
        return json.loads(Path(path).read_bytes()) if path else {}
