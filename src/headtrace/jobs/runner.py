"""The one way to run a function over rows: in batches, kept on disk, resumable, and here or on Ray."""

import hashlib
import inspect
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import platformdirs
from safetensors import SafetensorError
from safetensors.numpy import load, save

from headtrace.atomic_files import write_whole
from headtrace.jobs.batching import in_chunks
from headtrace.jobs.cluster import run_pieces

Row = TypeVar("Row")
Arrays = dict[str, np.ndarray]
Progress = Callable[[str, int, int], None]  # the stage, the rows done, the rows in all


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def cache_folder() -> Path:
    """Where profiles and finished work are kept."""
    return Path(os.environ.get("HEADTRACE_CACHE") or platformdirs.user_cache_dir("headtrace")).expanduser()


@dataclass(frozen=True)
class Runner:
    """Keeps each batch under the hash of all that it depends on, so that a stale one is never found."""

    folder: Path
    progress: Progress = no_progress

    def run(
        self,
        stage: str,
        work: Callable[[list[Row]], Iterable[Any]],
        rows: Sequence[Row],
        key: Callable[[Row], object],
        settings: object = None,
        batches: Iterable[Sequence[int]] | None = None,
    ) -> Iterator[Any]:
        """Yield each row's value, in order. A value is either named arrays or anything that JSON holds.

        Args:
            stage: What progress is reported as.
            work: Gives the values of a batch of rows. Its name and its code are part of the hash.
            key: All of a row that its value depends on, as JSON. `settings` is all else.
            batches: The rows' indices. By default each row is alone.
        """
        function = work.func if isinstance(work, partial) else work
        shared = [function.__qualname__, code_version(function.__module__), settings]
        placed = []
        for batch in in_chunks(len(rows), 1) if batches is None else batches:
            inputs = json.dumps([shared, [key(rows[at]) for at in batch]], sort_keys=True)
            path = self.folder / f"{hashlib.sha256(inputs.encode()).hexdigest()[:32]}.safetensors"
            placed.append((batch, path, partial(_packed, work, [rows[at] for at in batch])))
        missing = {path: compute for _, path, compute in placed if not path.exists()}
        waiting, given = dict[int, Any](), 0
        if rows:
            self.progress(stage, 0, len(rows))
        with closing(run_pieces(list(missing.values()))) as made:
            for batch, path, compute in placed:
                arrays = _kept(path, next(made)) if missing.pop(path, None) else _stored(path, compute)
                waiting |= zip(batch, _unpacked(arrays), strict=True)
                self.progress(stage, given + len(waiting), len(rows))
                while given in waiting:
                    yield waiting.pop(given)
                    given += 1


@cache
def code_version(module: str) -> str:
    """A digest of a module's source, of all of headtrace that it imports, and of JSON files beside those."""
    files, names = set[Path](), [module]
    for name in names:
        is_ours = name.startswith("headtrace")
        file = _source_of(name) if is_ours else Path(inspect.getfile(sys.modules[name]))
        files |= {file, *(file.parent.glob("*.json") if is_ours else ())}
        names += set(re.findall(r"(?m)^ *from (headtrace\S*) import", file.read_text("utf-8"))) - set(names)
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _source_of(module: str) -> Path:
    """By its path, since looking a module up would import its package, and with that perhaps torch."""
    package, *inside = module.split(".")
    spec = find_spec(package)
    assert spec and spec.origin
    base = Path(spec.origin).parent.joinpath(*inside) if inside else Path(spec.origin)
    return base / "__init__.py" if base.is_dir() else base.with_suffix(".py")


def _kept(path: Path, content: bytes) -> Arrays:
    write_whole(path, content)
    return load(content)


def _stored(path: Path, compute: Callable[[], bytes]) -> Arrays:
    """A batch that has been damaged or deleted is computed again."""
    try:
        return load(path.read_bytes())
    except (OSError, SafetensorError):
        return _kept(path, compute())


def _packed(work: Callable[[list[Row]], Iterable[Any]], rows: list[Row]) -> bytes:
    arrays: Arrays = {}
    for number, value in enumerate(work(rows)):
        if not (isinstance(value, dict) and any(isinstance(part, np.ndarray) for part in value.values())):
            value = {"": np.frombuffer(json.dumps(value).encode(), np.uint8)}
        arrays |= {f"{number} {name}": np.array(array, order="C") for name, array in value.items()}
    return save(arrays)


def _unpacked(arrays: Arrays) -> list[Any]:
    values: dict[int, Arrays] = defaultdict(dict)
    for name, array in arrays.items():
        number, own_name = name.split(" ", 1)
        values[int(number)][own_name] = array
    return [json.loads(value[""].tobytes()) if "" in value else value for _, value in sorted(values.items())]
