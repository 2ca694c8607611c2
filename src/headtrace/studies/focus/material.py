"""The study's rows, from files or built in: questions among distractors, and HELMET's five categories."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from headtrace.datasets.retrieval import Retrieval, load_retrievals
from headtrace.documents.reading import read_text
from headtrace.errors import InputError
from headtrace.logs import RawRow, read_records
from headtrace.studies.focus.built_in import built_in_questions, built_in_tasks
from headtrace.studies.focus.long_rows import Category, LongRow, kilt_row, long_rows, passages_row
from headtrace.studies.focus.metrics import substring_match

_Paths = Iterable[str | os.PathLike[str]]
_Read = TypeVar("_Read")
_TREC_LINE = re.compile(r"(([A-Z]+):\w+) (.+)")
_FINE = "#fine"  # after the name of a TREC file
_POPULAR_FROM = 1000  # page views; HELMET leaves out PopQA's questions on such subjects


@dataclass(frozen=True)
class Material:
    """The study's questions and its long-context tasks. Make it with `load_material`."""

    questions: list[Retrieval]
    tasks: dict[str, tuple[Category, list[LongRow]]]  # by name
    notes: list[str]
    training: list[Retrieval] = field(default_factory=list)  # without these, some `questions` serve


def load_material(paths: _Paths = (), train: _Paths = ()) -> Material:
    """Each file is one HELMET task, told by its fields. RAG rows also serve the study's other parts.

    `train` has questions with a gold passage, on which heads and directions are then learned. One whose
    question or gold passage is also in `paths` is left out.
    """
    questions: list[Retrieval] = []
    tasks: dict[str, tuple[Category, list[LongRow]]] = {}
    notes = []
    for given in _listed(paths):
        name = given.name if given.name not in tasks else str(given)
        path = given if given.exists() else Path(str(given).removesuffix(_FINE))
        rows = [] if path.is_dir() or path.suffix == ".txt" else read_records(path)
        if path.is_dir() or (rows and "ctxs" in rows[0].fields):
            is_kilt = bool(rows) and "positive_ctxs" in rows[0].fields
            retrieved = _read(rows, kilt_row) if is_kilt else load_retrievals([path])
            questions += [row for row in retrieved if row.answers and (not is_kilt or _has_one_gold(row))]
            if popular := set(_read(rows, _popular_question)) - {None}:
                notes.append(f"As in HELMET, {name} is without its {len(popular)} popular questions.")
            kept = [passages_row(row) for row in retrieved if row.question not in popular]
            tasks[name] = ("rag" if retrieved[0].answers else "rerank", kept)
        else:
            tasks[name] = _task(rows, path != given) if rows else ("icl", _trec(path, path != given))
    if not questions:
        notes.append("The questions are built in, and model-written.")
    questions = questions or list(built_in_questions())
    return Material(questions, tasks or dict(built_in_tasks()), notes, _apart(_listed(train), questions))


def _listed(paths: _Paths) -> list[Path]:
    return list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))


def _apart(paths: Sequence[Path], questions: Sequence[Retrieval]) -> list[Retrieval]:
    """The rows of these files that share no question or gold passage with `questions`."""

    def marks(row: Retrieval) -> set[str]:
        return {row.question.casefold().strip("? "), row.documents[row.gold].text}

    if not paths:
        return []
    taken = set[str]().union(*map(marks, questions))
    if not (rows := [row for row in load_retrievals(paths) if row.answers and not marks(row) & taken]):
        raise InputError('No row to train on has "answers" and is apart from the other data. Give others.')
    return rows


def _has_one_gold(row: Retrieval) -> bool:
    return sum(row.grades) == 1 and bool(substring_match(row.answers, row.documents[row.gold].text))


def _popular_question(fields: dict[str, Any]) -> str | None:
    return fields["question"] if float(fields.get("s_pop") or 0) >= _POPULAR_FROM else None


def _trec(path: Path, fine: bool) -> list[LongRow]:
    numbered = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    lines = [(number, line) for number, line in numbered if line]
    if odd := [number for number, line in lines if not _TREC_LINE.fullmatch(line)] or [1] * (not lines):
        raise InputError(
            f'{path}, line {odd[0]} is not "COARSE:fine question". Give other rows as JSON or CSV.'
        )
    matches = (_TREC_LINE.fullmatch(line) for _, line in lines)
    return [LongRow(match[3], (match[1 if fine else 2],)) for match in matches if match]


def _task(rows: Sequence[RawRow], fine: bool) -> tuple[Category, list[LongRow]]:
    found = [pair for own in _read(rows, lambda fields: list(long_rows(fields, fine))) for pair in own]
    if len({category for category, _ in found}) != 1:
        raise InputError(f"{rows[0].path} does not hold rows of one category. Give each task its own file.")
    return found[0][0], [row for _, row in found]


def _read(rows: Sequence[RawRow], reader: Callable[[dict[str, Any]], _Read]) -> list[_Read]:
    found = []
    for row in rows:
        try:
            found.append(reader(row.fields))
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            cause = f"{error}" if isinstance(error, InputError) else "It is in none of the study's formats."
            raise InputError(
                f"{row.where} has {', '.join(row.fields)}. {cause} See docs/focus-study.md."
            ) from None
    return found
