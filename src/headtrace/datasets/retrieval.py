"""Questions with a gold passage among distractors, and queries with graded passages."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from headtrace.documents.reading import read_text
from headtrace.errors import InputError, PromptTooLongError
from headtrace.logs import parse_records, read_records
from headtrace.text.documents import Document
from headtrace.text.vocabulary import ARTICLES
from headtrace.text.words import find_words

_POSITIONS = (0, 4, 9, 14, 19)  # of the gold passage among 20, as in Liu et al. 2023
_QUESTION_ROOM = 32  # tokens
_log = logging.getLogger("headtrace")


@dataclass(frozen=True)
class Retrieval:
    """A question with the passages that a retriever found for it."""

    question: str
    answers: tuple[str, ...]
    documents: tuple[Document, ...]
    grades: tuple[int, ...]  # how relevant each is; 0 for a distractor

    @property
    def gold(self) -> int:
        return self.grades.index(max(self.grades))

    @property
    def distractors(self) -> tuple[Document, ...]:
        return tuple(self.documents[at] for at, grade in enumerate(self.grades) if not grade)

    def among(self, distractors: Sequence[Document], number: int) -> "Retrieval":
        """The gold passage among these, at each of the usual positions as `number` counts up."""
        at = round(_POSITIONS[number % len(_POSITIONS)] * len(distractors) / _POSITIONS[-1])
        documents = (*distractors[:at], self.documents[self.gold], *distractors[at:])
        grades = tuple(int(place == at) for place in range(len(documents)))
        return replace(self, documents=documents, grades=grades)


class _Passage(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    text: str
    title: str | None = None
    label: int | None = None
    isgold: bool | None = None


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    question: str = Field(validation_alias=AliasChoices("question", "query"))
    answers: list[str] = []
    ctxs: list[_Passage] = Field(min_length=1)


def load_retrievals(paths: Sequence[Path]) -> list[Retrieval]:
    """Rows with `ctxs`, or a folder in TREC's layout. Without marks, the first with an answer is gold."""
    rows = []
    for path in paths:
        if path.is_dir():
            rows += _judged_folder(path)
            continue
        for row in parse_records(_Row, read_records(path)):
            grades = [max(passage.label or 0, int(bool(passage.isgold))) for passage in row.ctxs]
            is_marked = any(passage.label is not None or passage.isgold is not None for passage in row.ctxs)
            if not is_marked:
                stating = [not row.answers or has_answer(passage.text, row.answers) for passage in row.ctxs]
                gold = stating.index(True) if any(stating) else None
                grades = [int(at == gold) for at in range(len(grades))]
            documents = tuple(Document(passage.text, title=passage.title) for passage in row.ctxs)
            rows.append(Retrieval(row.question, tuple(row.answers), documents, tuple(grades)))
    if not (rows := [row for row in rows if any(row.grades)]):
        raise InputError('No row has a relevant passage. Mark one in each with "isgold" or "label".')
    return rows


def with_passages(rows: Sequence[Retrieval], count: int) -> list[Retrieval]:
    """Each gold passage among its `count - 1` first distractors. Graded rows keep all theirs, shuffled."""
    placed = []
    for number, row in enumerate(rows):
        if len(row.distractors) + 1 == len(row.documents) and row.answers:
            placed.append(row.among(row.distractors[: count - 1], number))
        else:
            order = random.Random(number).sample(range(len(row.documents)), len(row.documents))
            documents = tuple(row.documents[at] for at in order)
            placed.append(replace(row, documents=documents, grades=tuple(row.grades[at] for at in order)))
    return placed


def fitting(
    rows: Sequence[Retrieval], length: Callable[[Retrieval], int], window: int | None, count: int
) -> list[Retrieval]:
    """The first `count` rows that fit the window, with room for another row's question."""
    kept, skipped = list[Retrieval](), 0
    for row in rows:
        if len(kept) < count and (window is None or length(row) + _QUESTION_ROOM <= window):
            kept.append(row)
        else:
            skipped += len(kept) < count
    if not kept:
        raise PromptTooLongError(f"No row fits the window of {window} tokens. Give fewer --passages.")
    if skipped:
        _log.warning("%d rows pass the window of %d tokens, and are left out.", skipped, window)
    return kept


def wrong_questions(rows: Sequence[Retrieval]) -> list[Retrieval]:
    """The control for gold passages that show by their style: each row gets the next one's question."""
    return [replace(row, question=rows[(at + 1) % len(rows)].question) for at, row in enumerate(rows)]


def has_answer(reply: str, answers: Sequence[str]) -> bool:
    """The papers' "exact match": a normalised substring."""
    said, *wanted = (
        " ".join(word.form for word in find_words(text) if word.form not in ARTICLES)
        for text in (reply, *answers)
    )
    return any(answer and answer in said for answer in wanted)


def ndcg(ranking: Sequence[int], grades: Sequence[int]) -> float:
    """nDCG@10 of these indices, as trec_eval has it."""
    import ir_measures

    judged = {"query": {str(at): int(grade) for at, grade in enumerate(grades)}}
    ranked = {"query": {str(at): float(-place) for place, at in enumerate(ranking)}}
    return (ir_measures.nDCG @ 10).calc_aggregate(judged, ranked)


def _judged_folder(folder: Path) -> list[Retrieval]:
    def lines(name: str, separator: str | None, cells: int) -> list[list[str]]:
        split = [line.strip().split(separator, cells - 1) for line in read_text(folder / name).split("\n")]
        for number, line in enumerate(split, 1):
            if any(line) and (len(line) < cells or (cells > 2 and not line[-1].isdecimal())):
                raise InputError(f"{folder / name}, line {number} does not have its {cells} fields. Mend it.")
        return [line for line in split if any(line)]

    texts = {line[0]: line[1] for line in lines("corpus.tsv", "\t", 2)}
    judged: dict[str, dict[str, int]] = {}
    for query, _, passage, grade in lines("qrels.txt", None, 4):
        if passage not in texts:
            raise InputError(f"qrels.txt names the passage {passage!r}, which {folder / 'corpus.tsv'} lacks.")
        judged.setdefault(query, {})[passage] = int(grade)
    rows = []
    for query, question in lines("queries.tsv", "\t", 2):
        if grades := judged.get(query):
            documents = tuple(Document(texts[passage], passage) for passage in grades)
            rows.append(Retrieval(question, (), documents, tuple(grades.values())))
    return rows
