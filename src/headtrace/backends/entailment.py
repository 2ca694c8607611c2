"""A natural language inference model from transformers, as the judge's `Checker`."""

import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from tokenizers import Encoding, Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from headtrace.backends.deberta import keep_position_tables
from headtrace.engine.cpu import use_fast_products
from headtrace.errors import ModelError, first_line
from headtrace.jobs.batching import like_lengths
from headtrace.jobs.scheduler import together
from headtrace.judge.checker import CONTRADICTED, ENTAILED, NEUTRAL

_LONGEST_INPUT = 512  # tokens; these models are trained on far shorter pairs, whatever their window
_BATCH_TOKENS, _MOST_PADDING = 1024, 16
_LAG = 3  # steps of other requests for which a check waits, to share a batch with theirs
_REMEMBERED = 512  # pairs; a stream judges its first sentences again as the answer grows


class EntailmentModel:
    """Checks (evidence, claim) pairs of any length. Threads can share it."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        source = str(Path(name).expanduser()) if name.startswith("~") else name
        try:
            module, report = AutoModelForSequenceClassification.from_pretrained(
                source, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            self._module = module.to(device)
        except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
            raise ModelError(first_line(error)) from error
        if report["missing_keys"]:
            raise ModelError("It is not a trained classifier.")
        if getattr(tokenizer, "backend_tokenizer", None) is None:
            raise ModelError("It has no tokenizer.json.")
        self.name = name
        # For stored answers: a folder keeps its name when its model is trained further.
        self.identity = [name, str(dtype), list(module.parameters())[-2].flatten()[:8].tolist()]
        self._classes = _classes(module.config.id2label)
        self._tokenizer: Tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # a "[SEP]" in a document stays text
        self._padding = tokenizer.pad_token_id or 0
        self._takes_types = getattr(module.config, "type_vocab_size", 0) > 1
        # RoBERTa counts two positions that it never uses.
        window = getattr(module.config, "max_position_embeddings", _LONGEST_INPUT + 2) - 2
        self._room = min(window, _LONGEST_INPUT) - self._tokenizer.num_special_tokens_to_add(True)
        self._recent: OrderedDict[tuple[str, str], np.ndarray] = OrderedDict()
        self._lock = threading.Lock()
        use_fast_products(module)
        keep_position_tables(module)

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """For each (evidence, claim) pair, the probabilities of entailed, neutral and contradicted."""
        return together(self._for_each, pairs, _LAG) if pairs else np.zeros((0, 3))

    def _for_each(self, asked: list[Sequence[tuple[str, str]]]) -> list[np.ndarray]:
        with self._lock:
            new = [pair for pair in dict.fromkeys(chain(*asked)) if pair not in self._recent]
            self._recent.update(zip(new, self._checked(new), strict=True))
            found = [np.array([self._recent[pair] for pair in pairs]) for pairs in asked]
            while len(self._recent) > _REMEMBERED:
                self._recent.popitem(last=False)
        return found

    def _checked(self, pairs: Sequence[tuple[str, str]]) -> list[np.ndarray]:
        """The least neutral window decides each part of a claim, and its worst part decides the claim."""
        grids = [self._windows(*pair) for pair in pairs]
        scores = iter(self._classified([window for grid in grids for part in grid for window in part]))
        parts = [[min(islice(scores, len(part)), key=itemgetter(NEUTRAL)) for part in grid] for grid in grids]
        return [min(decided, key=itemgetter(ENTAILED)) for decided in parts]

    def _windows(self, evidence: str, claim: str) -> list[list[Encoding]]:
        """Inputs that fit the model: for each part of the claim, one for each window of the evidence."""
        premise = self._tokenizer.encode(evidence, add_special_tokens=False)
        hypothesis = self._tokenizer.encode(claim, add_special_tokens=False)
        if len(premise) + len(hypothesis) <= self._room:
            return [[self._tokenizer.post_process(premise, hypothesis)]]
        parts = math.ceil(len(hypothesis) / (self._room // 2))
        part_size = math.ceil(len(hypothesis) / max(parts, 1))
        window_size = self._room - part_size
        # Windows overlap, so that a fact on a border is whole in one of them.
        premise.truncate(window_size, stride=window_size // 4)
        hypothesis.truncate(part_size)
        windows, pieces = [premise, *premise.overflowing], [hypothesis, *hypothesis.overflowing]
        return [[self._tokenizer.post_process(window, part) for window in windows] for part in pieces]

    def _classified(self, inputs: Sequence[Encoding]) -> np.ndarray:
        scores = np.zeros((len(inputs), 3))
        for batch in like_lengths([tuple(encoding.ids) for encoding in inputs], _BATCH_TOKENS, _MOST_PADDING):
            length = max(len(inputs[at]) for at in batch)
            for at in batch:
                inputs[at].pad(length, pad_id=self._padding)
            fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
            fields |= {"token_type_ids": "type_ids"} if self._takes_types else {}
            tensors = {
                name: torch.tensor([getattr(inputs[at], field) for at in batch], device=self._module.device)
                for name, field in fields.items()
            }
            with torch.inference_mode():
                logits = self._module(**tensors).logits
            scores[batch] = logits.float().softmax(-1).cpu().numpy() @ self._classes
        return scores


def _classes(labels: dict[int, str]) -> np.ndarray:
    """[the model's labels, 3]: which of our three classes each is. Models differ in their order."""
    names = [labels[at].lower() for at in range(len(labels))]
    classes = [
        ENTAILED if name.startswith("entail") else CONTRADICTED if name.startswith("contradict") else NEUTRAL
        for name in names
    ]
    if ENTAILED not in classes:
        raise ModelError(f"Its labels are {', '.join(names)}, and none of them is entailment.")
    return np.eye(3)[classes]
