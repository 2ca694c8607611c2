"""One sequence's cache in llama.cpp, and the tensors that are copied out while tokens pass through."""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from headtrace.backends.llamacpp.library import Tensor, copy_of, ggml, last_failure, llama
from headtrace.backends.llamacpp.model import GgufModel
from headtrace.errors import ModelError
from headtrace.jobs.scheduler import in_turn

BATCH = 512  # tokens in one pass, as llama.cpp has by default
_CACHE_STEP = 256  # tokens; llama.cpp rounds a cache up to this


class Attended(NamedTuple):
    """A layer's attention node. The addresses are of tensors, and hold until the next pass."""

    keys: int
    values: int
    scale: float


@dataclass
class Tap:
    """What to copy from each pass, and the copies.

    The attention node's own inputs are read, so whatever a model does to them before is included.
    """

    layers: Collection[int] = ()  # whose attention is wanted
    names: Collection[bytes] = ()  # of other tensors
    # By ("queries", layer), ("outputs", layer) or a tensor's name: a piece for each pass, rows first.
    pieces: dict[object, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    attended: dict[int, Attended] = field(default_factory=dict)
    layer: int = -1  # that the pass has reached
    error: Exception | None = None

    def __call__(self, address: int, is_asking: bool, _: object) -> bool:
        """llama.cpp asks this about each node, and calls it again with those wanted, once computed."""
        tensor = Tensor.from_address(address)
        if not is_asking:
            try:
                self._copy(address, tensor)
            except Exception as error:  # ctypes would only print it
                self.error = error
            return True
        if _is_attention(tensor.op):
            self.layer += 1
            return self.layer in self.layers
        return tensor.name in self.names

    def rows(self, key: object, count: int) -> np.ndarray:
        """The last `count` rows of what has been copied. Only the very last stays for the next time."""
        joined = np.concatenate(self.pieces[key])
        self.pieces[key] = [joined[-1:].copy()]
        return joined[len(joined) - count :]

    def rewind(self, count: int) -> None:
        """Forget the last rows of the last pass."""
        for pieces in self.pieces.values():
            pieces[-1] = pieces[-1][:-count]

    def _copy(self, address: int, tensor: Any) -> None:
        if not _is_attention(tensor.op):
            if tensor.ne[1]:  # the last layer has only the rows whose logits are wanted
                self.pieces[tensor.name].append(copy_of(address)[0])
            return
        queries, keys, values = tensor.src[:3]
        self.pieces["queries", self.layer].append(copy_of(queries).swapaxes(0, 1))
        self.pieces["outputs", self.layer].append(copy_of(address))
        self.attended[self.layer] = Attended(keys, values, tensor.op_params[0])


class Saved(NamedTuple):
    """The cache of a sequence's first tokens."""

    length: int
    content: np.ndarray


class Context:
    """Holds a single sequence, so that a token's place in the cache is its position. It grows as needed."""

    def __init__(self, model: GgufModel, capacity: int, saved: Saved | None = None) -> None:
        self._model, self._taps, self.length = model, [Tap()], 0
        taps = self._taps  # the callback must not refer to this object, or its memory would be freed late
        self._callback = llama().ggml_backend_sched_eval_callback(lambda *node: taps[0](*node))
        self._open(capacity, saved)

    def feed(self, tokens: Sequence[int], kept: int = 0, tap: Tap | None = None) -> np.ndarray:
        """Read at most `BATCH` tokens. The logits after the last `kept` hold until the next pass."""
        return in_turn(partial(self._model.in_thread, self._feed, tokens, kept, tap or Tap()))

    def prefill(self, tokens: Sequence[int], interrupt: Callable[[], None]) -> None:
        """Read any number of tokens, only to have them in the cache. `interrupt` may raise between passes."""
        for start in range(0, len(tokens), BATCH):
            interrupt()
            self.feed(tokens[start : start + BATCH])

    def rewind(self, count: int) -> None:
        """Take back the last tokens. The next ones get their places in the cache."""
        self.length -= count
        llama().llama_memory_seq_rm(llama().llama_get_memory(self._handle), 0, self.length, -1)

    def save(self) -> Saved:
        content = np.empty(llama().llama_state_seq_get_size(self._handle, 0), np.uint8)
        llama().llama_state_seq_get_data(self._handle, _bytes_of(content), len(content), 0)
        return Saved(self.length, content)

    def _open(self, capacity: int, saved: Saved | None) -> None:
        library, model = llama(), self._model
        settings = library.llama_context_default_params()
        settings.n_ctx = self._capacity = -(-capacity // _CACHE_STEP) * _CACHE_STEP
        settings.n_batch = settings.n_ubatch = BATCH
        settings.n_threads = settings.n_threads_batch = model.threads
        settings.cb_eval = self._callback
        setattr(settings, "flash_attn_type" if hasattr(settings, "flash_attn_type") else "flash_attn", 1)
        self._handle = handle = library.llama_init_from_model(model.handle, settings)
        if not handle:
            raise ModelError(
                f"llama.cpp cannot hold {capacity:,} tokens: {last_failure()}. Give fewer documents."
            )
        self._close = weakref.finalize(self, _free, handle, model)
        if saved:
            if not library.llama_state_seq_set_data(handle, _bytes_of(saved.content), len(saved.content), 0):
                raise ModelError(f"llama.cpp cannot restore its cache: {last_failure()}.")
            self.length = saved.length

    def _feed(self, tokens: Sequence[int], kept: int, tap: Tap) -> np.ndarray:
        library, count = llama(), len(tokens)
        if self.length + count > self._capacity:
            saved = self.save()
            self._close()
            self._open(self.length + count + BATCH, saved)
        ids = (ctypes.c_int32 * count)(*tokens)
        batch = library.llama_batch_get_one(ids, count)
        batch.logits = (ctypes.c_int8 * count)(*[0] * (count - kept), *[1] * kept)
        self._taps[0], tap.layer = tap, -1
        if library.llama_decode(self._handle, batch):
            raise ModelError(f"llama.cpp cannot run {self._model.name}: {last_failure()}.")
        if tap.error:
            raise ModelError(f"Cannot read the heads of {self._model.name}: {tap.error!r}.") from tap.error
        self.length += count
        shape = kept, self._model.tokenizer.size
        return (
            np.ctypeslib.as_array(library.llama_get_logits(self._handle), shape) if kept else np.empty(shape)
        )


@cache
def _is_attention(operation: int) -> bool:
    return ggml().ggml_op_name(operation) == b"FLASH_ATTN_EXT"


def _bytes_of(content: np.ndarray) -> Any:
    return content.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


def _free(handle: int, _: GgufModel) -> None:
    """The model is an argument so that it outlives its contexts."""
    llama().llama_free(handle)
