"""A GGUF file's settings and weights. ggml parses it, since the gguf package is slow on a vocabulary."""

import ctypes
import hashlib
import os
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from headtrace.backends.llamacpp.library import Opening, ggml, last_failure
from headtrace.errors import ModelError

_STRING = 8
_NUMBERS: dict[int, Any] = {2: ctypes.c_uint16, 4: ctypes.c_uint32, 5: ctypes.c_int32, 6: ctypes.c_float}
_SAMPLE = 4096  # bytes taken from each tensor for the fingerprint


class GgufFile:
    """The weights stay on disk until they are asked for."""

    def __init__(self, path: Path) -> None:
        library = ggml()
        self._handle = handle = library.gguf_init_from_file(os.fsencode(path), Opening(True, None))
        if not handle:
            raise ModelError(f"Cannot read {path} as a GGUF file: {last_failure()}. Download it again.")
        weakref.finalize(self, library.gguf_free, handle)
        content, start = np.asarray(np.memmap(path, mode="r")), library.gguf_get_data_offset(handle)
        self._header, self._tensors = content[:start], dict[str, tuple[int, np.ndarray]]()
        for at in range(library.gguf_get_n_tensors(handle)):
            size = library.gguf_get_tensor_size(handle, at)
            stored = content[start + library.gguf_get_tensor_offset(handle, at) :][:size]
            if len(stored) < size:
                raise ModelError(f"{path} ends before its weights do. Download it again.")
            name = library.gguf_get_tensor_name(handle, at).decode(errors="replace")
            self._tensors[name] = library.gguf_get_tensor_type(handle, at), stored

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._tensors

    def setting(self, key: str) -> Any:
        """A string or a number, or None. `{}` in the key stands for the architecture."""
        key, library = key.format(self.setting("general.architecture")) if "{}" in key else key, ggml()
        if (at := library.gguf_find_key(self._handle, key.encode())) < 0:
            return None
        if (kind := library.gguf_get_kv_type(self._handle, at)) == _STRING:
            return library.gguf_get_val_str(self._handle, at).decode(errors="replace")
        if kind not in _NUMBERS:
            return None
        return _NUMBERS[kind].from_address(library.gguf_get_val_data(self._handle, at)).value

    def rows(self, tensor: str, count: int, chosen: Any = slice(None)) -> np.ndarray:
        """The chosen rows, in float32, of a tensor that has `count`."""
        import gguf

        kind, stored = self._tensors[tensor]
        try:
            return gguf.dequantize(stored.reshape(count, -1)[chosen], gguf.GGMLQuantizationType(kind))
        except (NotImplementedError, ValueError) as error:
            raise ModelError(
                f"Cannot unpack the weights of {tensor}: {error}. Use another quantisation, such as Q8_0."
            ) from error

    @cached_property
    def fingerprint(self) -> str:
        """From the settings and a sample of each tensor, so that a large file takes no longer."""
        digest = hashlib.sha256(self._header.tobytes())
        for _, stored in self._tensors.values():
            digest.update(stored[len(stored) // 2 :][:_SAMPLE].tobytes())
        return digest.hexdigest()[:16]
