"""A GGUF file in llama.cpp. One whose settings show that it would be misread is refused."""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from headtrace.backends.llamacpp.file import GgufFile
from headtrace.backends.llamacpp.lens import Lens
from headtrace.backends.llamacpp.library import last_failure, llama
from headtrace.backends.llamacpp.ollama import Stored, find_in_ollama
from headtrace.backends.llamacpp.tokenizer import GgufTokenizer
from headtrace.errors import ModelError
from headtrace.heads import Head

# A test compares each with transformers. The load check alone cannot see what happens only in long prompts.
ARCHITECTURES = ("granite", "llama", "qwen2", "qwen3", "qwen3moe", "smollm3")
_OLLAMA = "ollama:"
_Value = TypeVar("_Value")


def is_gguf(name: str | os.PathLike[str]) -> bool:
    """Whether this names a model for llama.cpp."""
    name = str(name)
    return name.startswith(_OLLAMA) or (name.lower().endswith(".gguf") and not Path(name).is_dir())


def gguf_file(name: str) -> Stored:
    """The file that such a name stands for."""
    if name.startswith(_OLLAMA):
        return find_in_ollama(name.removeprefix(_OLLAMA))
    return Stored(Path(name).expanduser(), False)


class GgufModel:
    """A `LanguageModel`, from `FILE.gguf` or `ollama:NAME`."""

    def __init__(self, name: str, on_cpu: bool) -> None:
        self.name = name
        path, is_chat = gguf_file(name)
        if not path.is_file():
            raise ModelError(f"There is no file {path}. Give the path of a GGUF file that is on this disk.")
        self.file = file = GgufFile(path)
        self._check_settings(is_chat)
        library = llama()
        settings = library.llama_model_default_params()
        settings.n_gpu_layers = 0 if on_cpu else 2**16  # all, in a build that has a GPU
        self.handle = library.llama_model_load_from_file(os.fsencode(path), settings)
        if not self.handle:
            raise ModelError(
                f"llama.cpp cannot load {name}: {last_failure()}. Try another file of the model."
            )
        weakref.finalize(self, library.llama_model_free, self.handle)
        self.window: int | None = library.llama_model_n_ctx_train(self.handle)
        self.layers = tuple(range(library.llama_model_n_layer(self.handle)))
        per_layer = range(library.llama_model_n_head(self.handle))
        self.heads = tuple(Head(layer, at) for layer in self.layers for at in per_layer)
        self.threads = _threads()
        self.tokenizer: Any = GgufTokenizer(name, file, self.handle, owner=self)
        self.lens = Lens(file, self.tokenizer.size)
        self._thread = ThreadPoolExecutor(1, "headtrace-llama.cpp")

    @property
    def precision(self) -> str:
        """The file's quantisation, such as "Q8_0"."""
        from gguf import LlamaFileType

        names = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
        return names.get(self.file.setting("general.file_type")) or "GGUF"

    def in_thread(self, work: Callable[..., _Value], *arguments: Any) -> _Value:
        """Passes run one at a time, and never on the main thread, where a callback would swallow Ctrl-C."""
        return self._thread.submit(work, *arguments).result()

    def _check_settings(self, is_chat: bool) -> None:
        setting, instead = self.file.setting, "Give its transformers checkpoint instead."
        if (setting("split.count") or 1) > 1:
            raise ModelError(f"{self.name} is one of several parts. Join them with llama-gguf-split --merge.")
        if (architecture := setting("general.architecture")) not in ARCHITECTURES:
            raise ModelError(
                f"{self.name} has the architecture {architecture!r}. On llama.cpp, headtrace reads only "
                f"{', '.join(ARCHITECTURES)}. {instead}"
            )
        if "rope_factors_long.weight" in self.file:
            raise ModelError(f"{self.name} rotates keys by the size of the cache, which varies. {instead}")
        if is_chat and not setting("tokenizer.chat_template"):
            raise ModelError(f"{self.name} has its chat template only in Ollama's own language. {instead}")
        if setting("tokenizer.ggml.model") == "gpt2" and setting("tokenizer.ggml.pre") in (None, "default"):
            raise ModelError(
                f"{self.name} does not say how its text is split, so it would be read in other tokens than "
                "it was trained on. Make the file again with llama.cpp's convert_hf_to_gguf.py, or give its "
                "transformers checkpoint instead."
            )


def _threads() -> int:
    """As many as torch would take: OMP_NUM_THREADS, or else about one for each physical core."""
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(given):
        return int(given)
    logical = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return logical if logical <= 4 else logical // 2
