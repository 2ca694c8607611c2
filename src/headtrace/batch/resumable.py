"""Keep each finished piece of work on disk, so that an interrupted job goes on where it stopped."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from safetensors import SafetensorError
from safetensors.numpy import load, save

from headtrace.batch.sharing_out import run_pieces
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
        (arrays,) = self.get_all([(inputs, compute)])
        return arrays

    def get_json(self, inputs: object, compute: Callable[[], Any]) -> Any:
        """`get`, for anything that JSON can hold."""
        (found,) = self.get_all_json([(inputs, compute)])
        return found

    def get_all(self, pieces: Iterable[tuple[object, Callable[[], Arrays]]]) -> Iterator[Arrays]:
        """`get` for each, in order. Those that are not stored go to the cluster, if there is one."""
        placed = [(self._path(inputs), compute) for inputs, compute in pieces]
        missing = {path: compute for path, compute in placed if not path.exists()}
        with closing(run_pieces(list(missing.values()))) as made:
            for path, compute in placed:
                if missing.pop(path, None):
                    yield _kept(path, next(made))
                    continue
                try:
                    arrays = load(path.read_bytes())
                except (OSError, SafetensorError):
                    arrays = _kept(path, compute())
                yield arrays

    def get_all_json(self, pieces: Iterable[tuple[object, Callable[[], Any]]]) -> Iterator[Any]:
        for arrays in self.get_all((inputs, partial(_as_arrays, compute)) for inputs, compute in pieces):
            yield json.loads(arrays["json"].tobytes())

    def _path(self, inputs: object) -> Path:
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]
        return self.folder / f"{key}.safetensors"


def _kept(path: Path, arrays: Arrays) -> Arrays:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_whole(path, save(arrays))
    return arrays


def _as_arrays(compute: Callable[[], Any]) -> Arrays:
    return {"json": np.frombuffer(json.dumps(compute()).encode(), np.uint8)}
