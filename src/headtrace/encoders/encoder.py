"""Load a small text encoder, such as BERT, and run it in batches on inputs that fit its window."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from tokenizers import Encoding, Tokenizer

from headtrace.encoders.deberta import classify_from_first_token, use_fused_attention
from headtrace.engine.cpu import use_fast_products
from headtrace.engine.int8 import NARROWEST, is_available, is_int8, use_int8
from headtrace.engine.placement import working_device
from headtrace.engine.tokenizing import load_tokenizer
from headtrace.errors import ModelError, first_line
from headtrace.jobs.batching import like_lengths

LONGEST_INPUT = 512  # tokens; these models are trained on far shorter texts, whatever their window
_BATCH_TOKENS, _MOST_PADDING = 1024, 16


def placed_beside(module: Any) -> tuple[torch.device, torch.dtype]:
    """The device and type for an encoder that runs beside a transformers model, or on the CPU for None."""
    if is_int8(module) or (module is None and is_available()):
        return torch.device("cpu"), torch.int8
    # DeBERTa overflows in float16.
    dtype = torch.bfloat16 if getattr(module, "dtype", None) == torch.bfloat16 else torch.float32
    return torch.device("cpu") if module is None else working_device(module.get_input_embeddings()), dtype


@contextmanager
def loading(name: str) -> Iterator[str]:
    """Around a load from a hub name or a folder. It yields the name as transformers takes it."""
    try:
        yield str(Path(name).expanduser()) if name.startswith("~") else name
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        raise ModelError(first_line(error)) from error


class Encoder:
    """A model of transformers' class `kind`, with its tokenizer. Threads must take turns with it."""

    def __init__(
        self,
        kind: Any,
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        longest: int = LONGEST_INPUT,
        change: Callable[[Any], None] | None = None,
    ) -> None:
        """`change` alters the weights once they are loaded."""
        with loading(name) as source:
            module, report = kind.from_pretrained(
                source,
                dtype="auto" if dtype == torch.int8 else dtype,
                trust_remote_code=False,
                output_loading_info=True,
            )
            tokenizer = load_tokenizer(source)
            if change:
                change(module)
            self.module = module.to(device)
        if getattr(tokenizer, "backend_tokenizer", None) is None:
            raise ModelError("It has no tokenizer.json.")
        self.is_trained = not report["missing_keys"]
        # For what is stored: a folder keeps its name when its model is trained further.
        self.identity = [name, str(dtype), list(module.parameters())[-2].flatten()[:8].tolist()]
        self._tokenizer: Tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # a "[SEP]" in a document stays text
        self._padding = tokenizer.pad_token_id or 0
        self._takes_types = getattr(module.config, "type_vocab_size", 0) > 1
        # RoBERTa counts two positions that it never uses.
        self._window = min(getattr(module.config, "max_position_embeddings", longest + 2) - 2, longest)
        if dtype == torch.int8:
            use_int8(module, NARROWEST)
        use_fast_products(module)
        use_fused_attention(module)
        classify_from_first_token(module)
        # After rounding to 8 bits, the slightest effect of padding would grow into a visible one.
        self._batch_tokens = 1 if is_int8(module) else _BATCH_TOKENS

    def windows(self, text: str, prefix: str = "") -> list[Encoding]:
        """Inputs that fit the model and together hold all of `text`, each after `prefix`."""
        before = self._encoded(prefix)
        room = self._window - self._tokenizer.num_special_tokens_to_add(False) - len(before)
        whole = self._encoded(prefix + text)
        if len(whole) <= room + len(before):
            return [self._tokenizer.post_process(whole)]
        pieces = _cut(self._encoded(text), room, room // 4)
        return [self._tokenizer.post_process(Encoding.merge([before, piece])) for piece in pieces]

    def pair_windows(self, text: str, query: str, query_first: bool = False) -> list[list[Encoding]]:
        """Pairs that fit the model: for each part of the query, one for each window of the text."""
        room = self._window - self._tokenizer.num_special_tokens_to_add(True)
        windows, parts = [self._encoded(text)], [self._encoded(query)]
        if len(windows[0]) + len(parts[0]) > room:
            count = math.ceil(len(parts[0]) / (room // 2))
            part_size = math.ceil(len(parts[0]) / max(count, 1))
            # Windows overlap, so that a fact on a border is whole in one of them.
            windows = _cut(windows[0], room - part_size, (room - part_size) // 4)
            parts = _cut(parts[0], part_size)
        join = self._tokenizer.post_process
        return [[join(part, own) if query_first else join(own, part) for own in windows] for part in parts]

    def run(self, inputs: Sequence[Encoding], read: Callable[[Any, torch.Tensor], Any]) -> np.ndarray:
        """A row for each input, which `read` takes from a batch's output and its attention mask."""
        rows: dict[int, np.ndarray] = {}
        for batch in like_lengths(
            [tuple(encoding.ids) for encoding in inputs], self._batch_tokens, _MOST_PADDING
        ):
            tensors = self.padded([inputs[at] for at in batch])
            with torch.inference_mode():
                found = read(self.module(**tensors), tensors["attention_mask"])
            rows.update(zip(batch, found.float().cpu().numpy(), strict=True))
        return np.array([rows[at] for at in range(len(inputs))])

    def padded(self, inputs: Sequence[Encoding]) -> dict[str, torch.Tensor]:
        """The model's arguments for one batch."""
        fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
        fields |= {"token_type_ids": "type_ids"} if self._takes_types else {}
        length = max(map(len, inputs))
        for encoding in inputs:
            encoding.pad(length, pad_id=self._padding)
        return {
            name: torch.tensor([getattr(encoding, field) for encoding in inputs], device=self.module.device)
            for name, field in fields.items()
        }

    def _encoded(self, text: str) -> Encoding:
        return self._tokenizer.encode(text, add_special_tokens=False)


def _cut(encoding: Encoding, size: int, overlap: int = 0) -> list[Encoding]:
    encoding.truncate(size, stride=overlap)
    return [encoding, *encoding.overflowing]
