"""Keep each finished piece of work on disk, so that an interrupted job goes on where it stopped."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from safetensors import SafetensorError
from safetensors.numpy import load, save

from headtrace.errors import InputError

Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    return Path(os.environ.get("HEADTRACE_CACHE") or platformdirs.user_cache_dir("headtrace")).expanduser()


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that no reader, and no crash, ever meets half of it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
            draft = Path(folder) / path.name
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a place that is writable."
        ) from error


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
