"""The rows of a log, with one answer in each."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path

from headtrace.datasets.ragtruth import is_ragtruth, question_and_documents
from headtrace.errors import InputError
from headtrace.logs import RawRow, stream_records
from headtrace.logs.columns import Columns, choices_of, expanded, has_columns
from headtrace.logs.names import is_question, named
from headtrace.logs.traces import joined_records

_SAMPLED = 100  # rows


def log_rows(path: Path, columns: Columns | None = None, others: Sequence[Path] = ()) -> Iterator[RawRow]:
    """Read a row at a time. A trace becomes one row, and each choice of a reply or response of RAGTruth does.

    `others` are further files of the same batch.
    """
    columns = columns or {}
    rows = _each_answer(path, columns, others)
    sample = list(islice(rows, _SAMPLED))
    outranked = dict(chain.from_iterable(map(_outranked, sample)))
    for row in chain(sample, rows):
        outranked.update(_outranked(row))
        # Where a writer leaves out empty fields, a gold answer must not stand in for the missing one.
        missing = {outranked[name]: None for name in row.fields if name in outranked}
        yield from choices_of(row._replace(fields=missing | row.fields), columns)


def _each_answer(path: Path, columns: Columns, others: Sequence[Path]) -> Iterator[RawRow]:
    is_plain = not others and _has_whole_rows(path, columns)
    rows = (
        stream_records(path, partial(has_columns, columns=columns))
        if is_plain
        else joined_records(path, others)
    )
    for row in rows:
        # In a log with a question of its own, "source" means something else.
        is_source = is_ragtruth(row.fields) and not any(map(is_question, row.fields))
        yield from _responses(row) if is_source else expanded([row])


def _outranked(row: RawRow) -> Iterator[tuple[str, str]]:
    """Each column of answers or documents that gives way to another in this row, and that other."""
    for groups in (named(row.fields, "answer"), named(row.fields, "documents")):
        yield from ((name, groups[0][0]) for group in groups[1:] for name in group)


def _has_whole_rows(path: Path, columns: Columns) -> bool:
    """Whether the user names a question and documents that each row has, however like a span it looks."""
    if not {"question", "documents"} <= columns.keys():
        return False
    is_row = partial(has_columns, columns=columns)
    with closing(stream_records(path, is_row)) as rows:
        return all(row.fault or is_row(row.fields) for row in islice(rows, _SAMPLED))


def _responses(row: RawRow) -> Iterator[RawRow]:
    shared = dict(row.fields)
    responses = shared.pop("responses")
    if not responses:
        yield row._replace(fault="has no responses. Give each source at least one.")
        return
    fault = ""
    try:
        if not isinstance(shared["source"], str | dict):
            raise InputError("Give a text or an object.")
        question, documents = question_and_documents(shared["source"])
        shared |= {"question": question, "documents": list(documents)}
    except InputError as error:
        fault = f"has a source that cannot be read. {error}"
    source_id = shared.get("source_id", shared.get("id", row.number))
    for number, response in enumerate(responses, 1):
        own = response if isinstance(response, dict) else {"response": response}
        # Without its text a response is a bad row: generating one would audit the wrong model.
        lacks = "" if isinstance(own.get("response"), str) else f"has no text in response {number}. Add it."
        yield row._replace(fields=shared | {"id": f"{source_id}-{number}"} | own, fault=fault or lacks)
