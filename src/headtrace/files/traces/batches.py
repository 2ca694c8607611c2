"""Find the files that make up an OpenAI batch: its requests, its replies and its errors."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from headtrace.errors import InputError
from headtrace.files.rows import stream_records
from headtrace.files.rows.json_rows import is_named_json_lines
from headtrace.files.traces.spans import BATCH, spans_in

_ALONE = "Put the files of one batch in a folder of their own, or join them into one file."


class _Ids(NamedTuple):
    asked: set[str]
    answered: set[str]


def log_among(paths: Sequence[Path]) -> Path:
    """The one file to read, where a user gives a batch as its folder or as several files."""
    if len(paths) == 1 and not paths[0].is_dir():
        return paths[0]
    if len(paths) == 1:
        return batch_files(paths[0])[0]
    if other := [path for path in paths if not _is_batch(path)]:
        raise InputError(f"{other[0]} is no file of {BATCH}. Give one log, or the files of one batch.")
    replies = next((path for path in paths if _ids(path).answered), paths[0])
    if not {path.resolve() for path in paths} <= {path.resolve() for path in batch_files(replies)}:
        raise InputError(f"{_listed(paths)} are not the files of one batch in one folder. {_ALONE}")
    return replies


def batch_files(path: Path) -> list[Path]:
    """Those of the batch that this file is part of, or that this folder holds, with the requests first."""
    given = None if path.is_dir() else _ids(path)
    if given and given.asked and given.answered:
        return [path]
    folder = path if given is None else path.parent
    beside = (file for file in sorted(folder.iterdir()) if is_named_json_lines(file) and file != path)
    files = {path: given} if given else {}
    files |= {file: _ids(file) for file in beside if file.is_file() and _is_batch(file)}
    if given and given.asked:
        requests = [path]
    else:
        requests = [file for file, ids in files.items() if ids.asked and _fits(given, ids)]
    if not requests:
        raise InputError(
            f"{path} has the replies of {BATCH}, but no .jsonl file beside it has their requests. {_ALONE}"
            if given
            else f"{path} is a folder, and holds no requests of {BATCH}. Give the file of a log."
        )
    if len(requests) > 1:
        raise InputError(f"Each of {_listed(requests)} could have the requests for {path}. {_ALONE}")
    asked = files[requests[0]]
    replies = [file for file, ids in files.items() if not ids.asked and _fits(ids, asked)]
    if given and given.answered:  # a file that answers the same requests is of another run
        replies = [file for file in replies if file == path or not files[file].answered & given.answered]
    if not replies and not asked.answered:
        raise InputError(
            f"{requests[0]} has the requests of {BATCH}, but no .jsonl file beside it has their replies. "
            + _ALONE
        )
    answered = [files[file].answered for file in replies]
    if sum(map(len, answered)) > len(set().union(*answered)):
        raise InputError(f"{_listed(replies)} answer the same requests. Give the one to audit.")
    return requests + replies


def _fits(replies: _Ids | None, requests: _Ids) -> bool:
    """Whether most of the replies are to these requests. The others become bad rows."""
    return replies is None or 2 * len(replies.answered & requests.asked) >= len(replies.answered)


def _is_batch(path: Path) -> bool:
    with suppress(InputError), closing(stream_records(path)) as rows:
        return any(span.source == BATCH for span in spans_in(next(rows).fields))
    return False


def _ids(path: Path) -> _Ids:
    ids = _Ids(set(), set())
    for row in stream_records(path):
        for span in spans_in(row.fields):
            (ids.answered if span.input is None else ids.asked).add(span.trace)
    return ids


def _listed(paths: Sequence[Path]) -> str:
    return " and ".join(map(str, paths))
