"""The study's rows, from files or built in: questions among distractors, and HELMET's five categories."""

import os
import random
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

from headtrace.errors import InputError
from headtrace.evaluation.retrieved_rows import Retrieval, load_retrievals
from headtrace.mapping.corpus import MARK, Article, load_corpus
from headtrace.text.documents import Document, check_text
from headtrace.text.files import read_text
from headtrace.text.rows import RawRow, read_records
from headtrace.text.sentences import split_sentences

Category = Literal["recall", "rag", "rerank", "icl", "long-qa"]
CATEGORIES: tuple[Category, ...] = ("recall", "rag", "rerank", "icl", "long-qa")
_TREC_LINE = re.compile(r"([A-Z]+):\w+ (.+)")


@dataclass(frozen=True)
class LongRow:
    """A context in pieces, so that it can be fitted to a length. For "icl", a labelled text and no pieces."""

    question: str
    answers: tuple[str, ...]
    pieces: tuple[str, ...] = ()
    grades: tuple[int, ...] = ()  # of each piece; the highest must be kept
    is_choice: bool = False


@dataclass(frozen=True)
class Material:
    questions: list[Retrieval]
    tasks: dict[str, tuple[Category, list[LongRow]]]  # by name
    notes: list[str]


def load_material(paths: Iterable[str | os.PathLike[str]] = ()) -> Material:
    """Each file is one HELMET task, told by its fields. RAG rows also serve the study's other parts."""
    questions: list[Retrieval] = []
    tasks: dict[str, tuple[Category, list[LongRow]]] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        name = path.name if path.name not in tasks else str(path)
        rows = [] if path.is_dir() or path.suffix == ".txt" else read_records(path)
        if path.is_dir() or (rows and "ctxs" in rows[0].fields):
            retrieved = load_retrievals([path])
            questions += [row for row in retrieved if row.answers]
            tasks[name] = ("rag" if retrieved[0].answers else "rerank", list(map(_passages, retrieved)))
        else:
            tasks[name] = _task(rows) if rows else ("icl", _trec(path))
    notes = [] if questions else ["The questions are built in, and model-written."]
    return Material(questions or list(_built_in_questions()), tasks or dict(_built_in_tasks()), notes)


def _passages(row: Retrieval) -> LongRow:
    pieces = tuple(f"{one.title}: {one.text}" if one.title else one.text for one in row.documents)
    return LongRow(row.question, row.answers, pieces, row.grades)


def _trec(path: Path) -> list[LongRow]:
    lines = [
        (number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()
    ]
    if odd := [number for number, line in lines if not _TREC_LINE.fullmatch(line)] or [1] * (not lines):
        raise InputError(
            f'{path}, line {odd[0]} is not "COARSE:fine question". Give other rows as JSON or CSV.'
        )
    return [LongRow(match[2], (match[1],)) for _, line in lines if (match := _TREC_LINE.fullmatch(line))]


def _task(rows: Sequence[RawRow]) -> tuple[Category, list[LongRow]]:
    found = []
    for row in rows:
        try:
            found += list(_long_rows(row.fields))
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            cause = f"{error}" if isinstance(error, InputError) else "It is in none of the study's formats."
            raise InputError(f"{row.where} has {', '.join(row.fields)}. {cause} See docs/focus.md.") from None
    if len({category for category, _ in found}) != 1:
        raise InputError(f"{rows[0].path} does not hold rows of one category. Give each task its own file.")
    return found[0][0], [row for _, row in found]


def _long_rows(fields: dict[str, Any]) -> Iterator[tuple[Category, LongRow]]:
    def texts(value: Any) -> tuple[str, ...]:
        return tuple(
            check_text(str(one), "An answer").strip()
            for one in (value if isinstance(value, list) else [value])
        )

    if "text" in fields:
        yield (
            "icl",
            LongRow(texts(fields["text"])[0], texts(fields["label" if "label" in fields else "category"])),
        )
    elif "ordered_kv_records" in fields:
        lines = [f'"{key}": "{value}",' for key, value in fields["ordered_kv_records"]]
        yield (
            "recall",
            _recall(f'What is the value of the key "{fields["key"]}"?', texts(fields["value"]), lines),
        )
    elif "instructions" in fields:  # L-Eval
        for asked, answer in dict(zip(fields["instructions"], fields["outputs"], strict=True)).items():
            letter = re.match(r"\s*\(([A-Z])\)", answer) if fields.get("evaluation") == "exam" else None
            yield (
                "long-qa",
                _reading(asked, (letter[1],) if letter else texts(answer), fields["input"], bool(letter)),
            )
    elif "outputs" in fields and "context" not in fields:  # RULER's own files have the whole prompt
        *lines, asked = fields["input"].split("\n")
        yield "recall", _recall(asked.split("? ")[0].rstrip("?") + "?", texts(fields["outputs"]), lines[1:])
    elif "input" in fields:
        options, answers = fields.get("options") or [], texts(fields["answer"])
        listed = "".join(f"\n({chr(65 + at)}) {option}" for at, option in enumerate(options))
        letters = tuple(chr(65 + options.index(one)) if one in options else one for one in answers)
        yield "long-qa", _reading(fields["input"] + listed, letters, fields["context"], bool(options))
    else:
        asked = fields["question"] if "question" in fields else fields["query"]
        answers = texts(fields["answer"] if "answer" in fields else fields["outputs"])
        yield "recall", _recall(f"What is the value for {asked}?", answers, fields["context"].split("\n"))


def _recall(question: str, answers: tuple[str, ...], lines: Sequence[str]) -> LongRow:
    grades = tuple(int(any(answer in line for answer in answers)) for line in lines)
    if not any(grades):
        raise InputError("Its context does not hold its answer.")
    return LongRow(question, answers, tuple(check_text(line, "The context") for line in lines), grades)


def _reading(question: str, answers: tuple[str, ...], text: str, is_choice: bool) -> LongRow:
    pieces = tuple(
        " ".join(text[start:end].split()) for start, end in _sentences(check_text(text, "The context"))
    )
    return LongRow(question, answers, pieces, (0,) * len(pieces), is_choice)


_sentences = lru_cache(maxsize=1)(split_sentences)  # a document's questions come together


def _articles() -> list[Article]:
    return [article for article in load_corpus().article if article.language == "en"]


@cache
def _built_in_questions() -> list[Retrieval]:
    """Passages are two sentences. The article's other paragraphs give the first distractors."""
    rng, rows, articles = random.Random(0), [], _articles()

    split = cache(split_sentences)

    def snippet(article: Article, paragraph: str, key: str = "") -> Document:
        text, mark = MARK.sub(r"\2", paragraph), paragraph.find(f"[[{key}|")
        sentences = split(text)
        place = len(MARK.sub(r"\2", paragraph[:mark])) if key else rng.randrange(len(text))
        at = max(0, sum(end <= place for _, end in sentences) - 1)
        return Document(
            text[sentences[at][0] : sentences[min(at + 1, len(sentences) - 1)][1]], title=article.title
        )

    for article in articles:
        for question in article.questions:
            paragraph = next(one for one in article.paragraphs if f"[[{question.key}|" in one)
            answer = dict(MARK.findall(paragraph))[question.key]
            others = [(article, one) for one in article.paragraphs if one != paragraph]
            others += [
                (one, rng.choice(one.paragraphs)) for one in rng.sample(articles, 20) if one is not article
            ]
            distractors = [one for pair in others if answer not in (one := snippet(*pair)).text][:19]
            documents = (snippet(article, paragraph, question.key), *distractors)
            rows.append(Retrieval(question.ask, (answer,), documents, (1, *[0] * len(distractors))))
    return rng.sample(rows, len(rows))


@cache
def _built_in_tasks() -> dict[str, tuple[Category, list[LongRow]]]:
    rng, articles = random.Random(0), _articles()
    passages = list(map(_passages, _built_in_questions()))
    recalled = []
    for _ in range(50):
        pairs = [[str(uuid.UUID(int=rng.getrandbits(128)))[:8] for _ in "kv"] for _ in range(40)]
        key, value = rng.choice(pairs)
        recalled += [row for _, row in _long_rows({"ordered_kv_records": pairs, "key": key, "value": value})]
    kinds = ("person", "place", "year", "number")
    labelled = [
        LongRow(one.ask, (one.kind,))
        for article in articles
        for one in article.questions
        if one.kind in kinds
    ]
    read = [
        _reading(one.ask, (dict(MARK.findall(marked))[one.key],), MARK.sub(r"\2", marked), False)
        for article in articles
        if (marked := "\n\n".join(article.paragraphs))
        for one in article.questions
    ]
    rows = (recalled, passages, passages, labelled, rng.sample(read, len(read)))
    return {f"built-in {name}": (name, own) for name, own in zip(CATEGORIES, rows, strict=True)}
