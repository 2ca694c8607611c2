"""Find the files that make up an OpenAI batch: its requests, its replies and its errors."""

from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from headtrace.errors import InputError
from headtrace.logs import stream_records
from headtrace.logs.json_rows import is_named_json_lines
from headtrace.logs.traces.tools import BATCH, spans_in

_BOTH = "Name the files of one batch, as in: headtrace audit input.jsonl output.jsonl"
_TELLING = 3  # rows, since the first may be damaged


class _Ids(NamedTuple):
    asked: set[str]
    answered: set[str]


def log_files(paths: Sequence[Path]) -> list[Path]:
    """The files to read, where a user gives one log, or a batch as its folder or as several files."""
    if len(paths) == 1:
        return batch_files([_requests_for(paths[0], None)]) if paths[0].is_dir() else list(paths)
    if other := [path for path in paths if not _is_batch(path)]:
        raise InputError(f"{other[0]} is no file of {BATCH}. Give one log, or the files of one batch.")
    return batch_files(list(dict.fromkeys(paths)))


def batch_files(paths: Sequence[Path]) -> list[Path]:
    """These files of a batch, with the requests first, and those beside them that have what they lack."""
    files = {path: _ids(path) for path in paths}
    if len(files) == 1 and all(files[paths[0]]):
        return list(files)
    answered = set[str]().union(*(ids.answered for ids in files.values()))
    if not any(ids.asked for ids in files.values()):
        requests = _requests_for(paths[0], answered)
        files[requests] = _ids(requests)
    asked = set[str]().union(*(ids.asked for ids in files.values()))
    if not _fits(answered, asked):
        raise InputError(f"{_listed(paths)} are not of one batch: their custom_ids differ. {_BOTH}")
    # A file that answers the same requests is of another run.
    replies = {
        file: ids
        for file, ids in (_beside(paths[-1]) if asked - answered else {}).items()
        if not ids.asked and not ids.answered & answered and _fits(ids.answered, asked)
    }
    if not replies and not answered:
        raise InputError(
            f"{paths[0]} has the requests of {BATCH}, but no file beside it has their replies. {_BOTH}"
        )
    found = [ids.answered for ids in replies.values()]
    if sum(map(len, found)) > len(set().union(*found)):
        raise InputError(f"{_listed(list(replies))} answer the same requests. {_BOTH}")
    return [*sorted(files, key=lambda file: (not files[file].asked, file)), *replies]


def _requests_for(path: Path, answered: set[str] | None) -> Path:
    """The file of requests in a folder, or the one beside a file of replies that has their ids."""
    found = [
        file
        for file, ids in _beside(path).items()
        if ids.asked and (not answered or _fits(answered, ids.asked))
    ]
    if not found:
        raise InputError(
            f"{path} has the replies of {BATCH}, but no file beside it has their requests. {_BOTH}"
            if answered
            else f"{path} is a folder, and holds no requests of {BATCH}. Give the file of a log."
        )
    if len(found) > 1:
        raise InputError(f"Each of {_listed(found)} could have the requests for {path}. {_BOTH}")
    return found[0]


def _beside(path: Path) -> dict[Path, _Ids]:
    """The files of batches in this folder, or in the folder of this file."""
    files = sorted((path if path.is_dir() else path.parent).iterdir())
    alike = (file for file in files if is_named_json_lines(file) or file.suffix == path.suffix == ".json")
    return {file: _ids(file) for file in alike if file.is_file() and _is_batch(file)}


def _fits(answered: set[str], asked: set[str]) -> bool:
    """Whether most of the replies are to these requests. The others become bad rows."""
    return 2 * len(answered & asked) >= len(answered)


def _is_batch(path: Path) -> bool:
    with suppress(InputError), closing(stream_records(path)) as rows:
        return any(span.source == BATCH for row in islice(rows, _TELLING) for span in spans_in(row.fields))
    return False


def _ids(path: Path) -> _Ids:
    ids = _Ids(set(), set())
    for row in stream_records(path):
        for span in spans_in(row.fields):
            if span.input is not None:
                ids.asked.add(span.trace)
            if span.input is None or span.output is not None or span.error:
                ids.answered.add(span.trace)
    return ids


def _listed(paths: Sequence[Path]) -> str:
    return " and ".join(map(str, paths))
