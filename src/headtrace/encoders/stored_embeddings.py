"""Keep passages' embeddings on disk, since each `headtrace ask` is a new process."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from hashlib import sha256

import numpy as np

from headtrace.callers import caller
from headtrace.errors import InputError
from headtrace.jobs.runner import cache_folder

_WAIT_SECONDS = 60  # for another process that is writing


def stored_embeddings(
    model: object, texts: Sequence[str], embed: Callable[[Sequence[str]], list[np.ndarray]]
) -> list[np.ndarray]:
    """Each text's numbers, flat. Only new texts go to `embed`. `model` is all that changes its results."""
    path = cache_folder() / "embeddings" / f"{sha256(json.dumps(model).encode()).hexdigest()[:16]}.sqlite"
    keys = [sha256((caller.get() + text).encode()).digest() for text in texts]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, _WAIT_SECONDS)) as store, store:
            store.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, numbers BLOB)")
            wanted = f"SELECT key, numbers FROM embeddings WHERE key IN ({', '.join('?' * len(keys))})"
            found = dict(store.execute(wanted, keys))
            if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in found}:
                made = dict(zip(new, map(np.ndarray.tobytes, embed(list(new.values()))), strict=True))
                store.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", made.items())
                found |= made
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"Cannot keep embeddings in {path}: {error}. Delete that file, or set HEADTRACE_CACHE to a "
            "folder that can be written."
        ) from error
    return [np.frombuffer(found[key], np.float32) for key in keys]
