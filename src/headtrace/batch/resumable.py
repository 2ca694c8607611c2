"""Keep each finished piece of work on disk, so that an interrupted job goes on where it stopped."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from safetensors import SafetensorError
from safetensors.numpy import load, save

from headtrace.errors import InputError

Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    return Path(os.environ.get("HEADTRACE_CACHE") or platformdirs.user_cache_dir("headtrace")).expanduser()


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
            yield Path(scratch)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose a writable folder.") from error


def check_writable(folder: Path) -> None:
    """Fail before a long job, not after it."""
    with _scratch_in(folder):
        pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give another path to write, and move it here: so no reader, and no crash, ever meets half a file."""
    with _scratch_in(path.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


@dataclass(frozen=True)
class WorkStore:
    """Results by the hash of all that they depend on, so stale ones are never found."""

    folder: Path

    def get(self, inputs: object, compute: Callable[[], Arrays]) -> Arrays:
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]
        path = self.folder / f"{key}.safetensors"
        try:
            return load(path.read_bytes())
        except (OSError, SafetensorError):
            arrays = {name: np.ascontiguousarray(array) for name, array in compute().items()}
            write_whole(path, save(arrays))
            return arrays

    def get_json(self, inputs: object, compute: Callable[[], Any]) -> Any:
        """`get`, for anything that JSON can hold."""

        def packed() -> Arrays:
            return {"json": np.frombuffer(json.dumps(compute()).encode(), np.uint8)}

        return json.loads(self.get(inputs, packed)["json"].tobytes())
