"""Choose an entailment model, and load it on first use."""

import threading
from dataclasses import dataclass
from typing import Any

import torch

from headtrace.defaults import DEFAULT_CHECKER, ENGLISH_CHECKER, MULTILINGUAL_CHECKER
from headtrace.encoders.encoder import placed_beside
from headtrace.encoders.entailment import EntailmentModel
from headtrace.errors import ModelError

_loading = threading.Lock()
_loaded: dict[tuple[str, torch.device, torch.dtype], EntailmentModel] = {}


@dataclass(frozen=True)
class Checkers:
    """A `CheckerSource` whose models run beside a language model, and are shared by the whole process."""

    name: str
    beside: Any  # a transformers model, or None to run on the CPU

    def __call__(self, is_english: bool) -> EntailmentModel:
        """A model that cannot be loaded is an error, and the next call tries again."""
        by_language = ENGLISH_CHECKER if is_english else MULTILINGUAL_CHECKER
        name = by_language if self.name == DEFAULT_CHECKER else self.name
        key = (name, *placed_beside(self.beside))
        if key not in _loaded:
            with _loading:
                if key not in _loaded:
                    _loaded[key] = _load(*key)
        return _loaded[key]


def _load(name: str, device: torch.device, dtype: torch.dtype) -> EntailmentModel:
    try:
        return EntailmentModel(name, device, dtype)
    except ModelError as error:
        raise ModelError(
            f"Cannot load the entailment model {name!r}: {error}\nName one that loads with checker= or "
            "--checker. check=False or --no-check judges by heads alone, which misses small edits."
        ) from error
