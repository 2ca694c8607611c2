"""What the study asks about: NQ-Swap, TriviaQA, biographies and facts from files, or else built-in ones."""

import os
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from headtrace.datasets.nq_swap import SwapQuestion, swap_questions
from headtrace.datasets.placement import CounterFact
from headtrace.errors import InputError
from headtrace.logs import RawRow, parse_records, read_records
from headtrace.studies.atlas import built_in
from headtrace.studies.atlas.items import Biography, Memory
from headtrace.text.sentences import split_sentences
from headtrace.text.words import contains_words, mentions

_LONGEST_PASSAGE = 600  # characters; a longer one is narrowed to the sentences around its answer
_KINDS = {
    "sub_context": "questions",
    "birth_date": "biographies",
    "base_prompt": "facts",
    "answers": "transfer",
}


@dataclass(frozen=True)
class Material:
    """The study's rows of each kind. Make it with `load_material`."""

    questions: list[SwapQuestion]
    transfer: list[SwapQuestion]
    biographies: list[Biography]
    facts: list[Memory]
    notes: list[str] = field(default_factory=list)  # what was built in, left out or narrowed


class _Trivia(BaseModel, coerce_numbers_to_str=True):
    question: str
    answers: list[str]
    context: str


class _Born(BaseModel, coerce_numbers_to_str=True):
    name: str
    birth_date: str
    text: str


def load_material(paths: Iterable[str | os.PathLike[str]] = ()) -> Material:
    """Read files of any of the four kinds, told by their fields. A kind that is not given is built in."""
    rows: dict[str, list[RawRow]] = {kind: [] for kind in _KINDS.values()}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for row in read_records(Path(path)):
            if (key := next((key for key in _KINDS if key in row.fields), None)) is None:
                raise InputError(
                    f"{row.where} has {', '.join(row.fields) or 'no fields'}. The study reads NQ-Swap "
                    "(sub_context), TriviaQA (answers), biographies (birth_date) and CounterFact "
                    "(base_prompt)."
                )
            rows[_KINDS[key]].append(row)
    trivia, born = parse_records(_Trivia, rows["transfer"]), parse_records(_Born, rows["biographies"])
    swaps = [swap for swap in swap_questions(rows["questions"]) if not swap.is_given_away]
    given: dict[str, list[Any]] = {
        "questions": [replace(swap, text=swap.text.rstrip("? ") + "?") for swap in swaps],
        "transfer": list(_trivia(trivia)),
        "biographies": list(_biographies(born)),
        "facts": list(_counterfacts(parse_records(CounterFact, rows["facts"]))),
    }
    stand_ins: dict[str, Callable[[], Iterable[Any]]] = {
        "questions": built_in.built_in_questions,
        "transfer": built_in.built_in_transfer,
        "biographies": built_in.invented_biographies,
    }
    notes = []
    for kind, usable in given.items():
        if rows[kind] and not usable:
            raise InputError(f"None of the {len(rows[kind])} rows of {kind} can be used. See docs/atlas.md.")
        if len(usable) < len(rows[kind]):
            notes.append(f"{len(usable):,} of {len(rows[kind]):,} rows of {kind} are distinct and usable.")
        if not usable and kind in stand_ins:
            usable += stand_ins[kind]()
        random.Random(0).shuffle(usable)
    if missing := [kind for kind in given if not rows[kind]]:
        notes.append(f"Built-in, model-written rows stand in for: {', '.join(missing)}.")
    if long := sum(len(row.context) > _LONGEST_PASSAGE for row in trivia):
        notes.append(f"{long:,} long transfer passages are narrowed to the sentences around the answer.")
    # Few models know the people of a file, so they come last.
    given["facts"] = [*given["facts"], *built_in.famous_facts(), *_birth_years(born)]
    return Material(**given, notes=notes)


def _trivia(rows: Sequence[_Trivia]) -> Iterator[SwapQuestion]:
    for row in {row.question: row for row in rows}.values():
        passage = narrowed(row.context, row.answers, _LONGEST_PASSAGE)
        if passage and not mentions(row.question, row.answers):
            yield SwapQuestion(row.question, tuple(row.answers), passage)


def narrowed(text: str, answers: Sequence[str], longest: int) -> str:
    """The first sentence with an answer, and those around it within `longest` characters; or else nothing."""
    sentences = split_sentences(text)
    stating = (at for at, (start, end) in enumerate(sentences) if mentions(text[start:end], answers))
    if (first := next(stating, None)) is None:
        return ""
    last = first
    for step in range(2 * len(sentences)):  # widen on each side in turn
        low, high = (max(first - 1, 0), last) if step % 2 else (first, min(last + 1, len(sentences) - 1))
        if sentences[high][1] - sentences[low][0] <= longest:
            first, last = low, high
    return text[sentences[first][0] : sentences[last][1]]


def _year(row: _Born) -> str:
    match = re.search(r"\b\d{4}\b", row.birth_date)
    return match[0] if match else ""


def _biographies(rows: Sequence[_Born]) -> Iterator[Biography]:
    question = built_in.people()["questions"]["year"]
    for row in {row.name: row for row in rows}.values():
        if contains_words(row.text, _year(row)):
            yield Biography(row.name, row.text, {question: _year(row)})


def _birth_years(rows: Sequence[_Born]) -> Iterator[Memory]:
    for row in (row for row in rows if _year(row)):
        cloze, question = f"{row.name} was born in the year", f"In which year was {row.name} born?"
        yield Memory(row.name, cloze, question, _year(row), "birth year")


def _counterfacts(rows: Sequence[CounterFact]) -> Iterator[Memory]:
    for row in {row.subject: row for row in rows}.values():
        answer, relation = row.target_true.strip(), row.base_prompt.replace(row.subject, "")
        if answer.lower()[:4] not in row.base_prompt.lower():
            question = row.question or f"{row.base_prompt} what?"
            yield Memory(row.subject, row.base_prompt, question, answer, relation)
