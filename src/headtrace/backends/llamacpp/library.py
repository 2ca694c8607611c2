"""llama-cpp-python, and the few parts of ggml beneath it for which it has no bindings."""

import ctypes
import logging
import re
from collections import deque
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from headtrace.errors import ModelError, first_line

_OLDEST, _TOO_NEW = (0, 3, 16), (0, 4)
_INSTALL = "Install a release that is known to work with: pip install llama-cpp-python==0.3.38"
_DTYPES = {0: np.float32, 1: np.float16}  # by ggml_type
_ERROR_LEVEL = 4
_recent_errors: deque[str] = deque(maxlen=4)  # llama.cpp tells why a call failed only in its log


class Tensor(ctypes.Structure):
    """`struct ggml_tensor`, as far as its name."""

    _fields_ = (
        ("type", c_int), ("buffer", c_void_p), ("ne", c_int64 * 4), ("nb", c_size_t * 4), ("op", c_int),
        ("op_params", c_float * 16), ("flags", c_int), ("src", c_void_p * 10), ("view_src", c_void_p),
        ("view_offs", c_size_t), ("data", c_void_p), ("name", ctypes.c_char * 64),
    )  # fmt: skip


class _Memory(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Opening(ctypes.Structure):
    """`struct gguf_init_params`."""

    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


# Each function's result, and then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_init": (c_void_p, _Memory),
    "ggml_free": (None, c_void_p),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "ggml_get_name": (c_void_p, c_void_p),
    "ggml_op_name": (c_char_p, c_int),
    "ggml_nbytes": (c_size_t, c_void_p),
    "ggml_backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "gguf_init_from_file": (c_void_p, c_char_p, Opening),
    "gguf_free": (None, c_void_p),
    "gguf_find_key": (c_int64, c_void_p, c_char_p),
    "gguf_get_kv_type": (c_int, c_void_p, c_int64),
    "gguf_get_val_data": (c_void_p, c_void_p, c_int64),
    "gguf_get_val_str": (c_char_p, c_void_p, c_int64),
    "gguf_get_data_offset": (c_size_t, c_void_p),
    "gguf_get_n_tensors": (c_int64, c_void_p),
    "gguf_get_tensor_name": (c_char_p, c_void_p, c_int64),
    "gguf_get_tensor_type": (c_int, c_void_p, c_int64),
    "gguf_get_tensor_offset": (c_size_t, c_void_p, c_int64),
    "gguf_get_tensor_size": (c_size_t, c_void_p, c_int64),
}


@cache
def llama() -> Any:
    """The module `llama_cpp`, ready for use."""
    try:
        import gguf  # noqa: F401
        import llama_cpp
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(
            f"A GGUF file needs llama.cpp, which cannot be imported: {first_line(error)}. "
            "Run: pip install 'gguf>=0.17' 'llama-cpp-python>=0.3.16,<0.4'"
        ) from error
    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", llama_cpp.__version__))) < _TOO_NEW:
        raise ModelError(f"headtrace cannot read llama-cpp-python {llama_cpp.__version__}. {_INSTALL}")
    llama_cpp.llama_log_set(_logger(llama_cpp.llama_log_callback), None)
    llama_cpp.llama_backend_init()
    return llama_cpp


@cache
def ggml() -> Any:
    """The functions of `_SIGNATURES`, once it is certain that `Tensor` has this build's layout."""
    problem = f"headtrace cannot read this build of llama-cpp-python {llama().__version__}"
    try:
        shared = llama().llama_cpp._lib  # noqa: SLF001 (it has no public name)
        functions = {name: ctypes.CFUNCTYPE(*types)((name, shared)) for name, types in _SIGNATURES.items()}
    except AttributeError as error:
        raise ModelError(f"{problem}: {error}. {_INSTALL}") from error
    found = SimpleNamespace(**functions)
    memory = found.ggml_init(_Memory(2**16, None, True))
    tensor = Tensor.from_address(address := found.ggml_new_tensor_2d(memory, 1, 3, 5))
    layout = tensor.type, tensor.ne[:2], tensor.nb[:2], found.ggml_get_name(address) - address
    found.ggml_free(memory)
    if layout != (1, [3, 5], [2, 6], Tensor.name.offset):
        raise ModelError(f"{problem}: its tensors have another layout. {_INSTALL}")
    return found


def copy_of(address: int) -> np.ndarray:
    """A tensor's values from whichever device holds them, on three axes, in the reverse of ggml's order."""
    tensor, library = Tensor.from_address(address), ggml()
    content = np.empty(library.ggml_nbytes(address), np.uint8)
    library.ggml_backend_tensor_get(address, content.ctypes.data, 0, len(content))
    return np.ndarray(tensor.ne[:3][::-1], _DTYPES[tensor.type], content, 0, tensor.nb[:3][::-1])


@cache  # which keeps the callback alive
def _logger(callback_type: Any) -> Any:
    def log(level: int, text: bytes, _: object) -> None:
        logging.getLogger("llama-cpp-python").debug("%s", line := text.decode(errors="replace").strip())
        if level == _ERROR_LEVEL:
            _recent_errors.append(line)

    return callback_type(log)


def last_failure() -> str:
    """What llama.cpp has logged as errors since the last time."""
    told = "; ".join(_recent_errors) or "it gives no reason"
    _recent_errors.clear()
    return told
