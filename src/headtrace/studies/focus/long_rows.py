"""HELMET's row formats, and those of the data sets behind it, in one shape."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from headtrace.datasets.retrieval import Retrieval, has_answer
from headtrace.errors import InputError
from headtrace.studies.focus.metrics import Metric
from headtrace.text.documents import Document, check_text
from headtrace.text.sentences import split_sentences

Category = Literal["recall", "rag", "rerank", "icl", "long-qa"]
CATEGORIES: tuple[Category, ...] = ("recall", "rag", "rerank", "icl", "long-qa")
_LABELS = ("coarse_label", "label-coarse", "label", "intent", "category")  # the first that a row has counts
_FINE_LABELS = ("fine_label", "label-fine")
_LONGEST_LINE = 400  # characters; a longer one is an essay or a JSON object, and is cut into its parts
_PART_END = re.compile(r'(?<=[.!?])\s+|(?<=",)\s*(?=")')


@dataclass(frozen=True)
class LongRow:
    """A context in pieces, so that it can be fitted to a length. For "icl", a labelled text and no pieces."""

    question: str
    answers: tuple[str, ...]
    pieces: tuple[str, ...] = ()
    grades: tuple[int, ...] = ()  # of each piece; the highest must be kept
    metric: Metric = "exact match"


def passages_row(row: Retrieval) -> LongRow:
    """A retrieval row, with each passage and its title as one piece."""
    pieces = (
        f"{passage.title}: {passage.text}" if passage.title else passage.text for passage in row.documents
    )
    metric: Metric = "substring match" if row.answers else "nDCG@10"
    return LongRow(row.question, row.answers, tuple(pieces), row.grades, metric)


def kilt_row(fields: dict[str, Any]) -> Retrieval:
    """A row that lists its gold passages apart. HotpotQA's has two, and neither need hold the answer."""
    answers, golds = _texts(fields["answers"]), {passage["text"] for passage in fields["positive_ctxs"] or ()}
    documents = tuple(Document(passage["text"], title=passage.get("title")) for passage in fields["ctxs"])
    grades = [int(passage.text in golds) for passage in documents]
    if not any(grades):
        grades[next((at for at, own in enumerate(documents) if has_answer(own.text, answers)), 0)] = 1
    return Retrieval(_texts(fields["question"])[0], answers, documents, tuple(grades))


def long_rows(fields: dict[str, Any], fine: bool = False) -> Iterator[tuple[Category, LongRow]]:
    """The rows in one record, whose fields tell its format and category. `fine` takes TREC's fine labels."""
    if "text" in fields:
        labels = [fields[name] for name in (_FINE_LABELS if fine else _LABELS) if name in fields]
        yield "icl", LongRow(_texts(fields["text"])[0], _texts(labels[0]))
    elif "ordered_kv_records" in fields:
        lines = [f'"{key}": "{value}",' for key, value in fields["ordered_kv_records"]]
        asked = f'What is the value of the key "{fields["key"]}"?'
        yield "recall", _recall(asked, _texts(fields["value"]), lines, "substring match")
    elif "instructions" in fields:  # L-Eval
        for asked, answer in dict(zip(fields["instructions"], fields["outputs"], strict=True)).items():
            letter = re.match(r"\s*\(([A-Z])\)", answer) if fields.get("evaluation") == "exam" else None
            answers = (letter[1],) if letter else _texts(answer)
            yield "long-qa", long_qa_row(asked, answers, fields["input"], bool(letter))
    elif "document" in fields:  # NarrativeQA
        asked, answers = fields["question"]["text"], _texts([answer["text"] for answer in fields["answers"]])
        yield "long-qa", long_qa_row(asked, answers, fields["document"]["text"], False)
    elif "query" in fields:  # RULER, as HELMET stores it
        answers = _texts(fields["answer"] if "answer" in fields else fields["outputs"])
        kind = f"special magic {fields['type_needle_v']}" if fields.get("type_needle_v") else None
        wanted = f"are all the {kind or 'values'}" if len(answers) > 1 else f"is the {kind or 'value'}"
        asked = f"What {wanted} for {fields['query']}?"
        yield "recall", _recall(asked, answers, fields["context"].split("\n"), "recall")
    elif "outputs" in fields and "context" not in fields:  # RULER's own files have the whole prompt
        _, *lines, asked = fields["input"].split("\n")
        asked = asked.split("? ")[0].rstrip("?") + "?"
        yield "recall", _recall(asked, _texts(fields["outputs"]), lines, "recall")
    elif "input" in fields:  # InfiniteBench
        options, answers = fields.get("options") or [], _texts(fields["answer"])
        listed = "".join(f"\n({chr(65 + at)}) {option}" for at, option in enumerate(options))
        lettered = {option.strip(): chr(65 + at) for at, option in enumerate(options)}
        answers = tuple(lettered.get(gold, gold) for gold in answers)
        if options and set(answers).isdisjoint(lettered.values()):
            raise InputError("Its answer is none of its options.")
        yield "long-qa", long_qa_row(fields["input"] + listed, answers, fields["context"], bool(options))
    else:  # JSON keys and values
        answers = _texts(fields["answer"] if "answer" in fields else fields["outputs"])
        asked = f"What is the value for {fields['question']}?"
        yield "recall", _recall(asked, answers, fields["context"].split("\n"), "substring match")


def _texts(value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    texts = (check_text(str(text), "An answer").strip() for text in values if text is not None)
    if not (kept := tuple(filter(None, texts))):
        raise InputError("It has no answer, or no question.")
    return kept


def _recall(question: str, answers: tuple[str, ...], lines: Sequence[str], metric: Metric) -> LongRow:
    parts = (_PART_END.split(line) if len(line) > _LONGEST_LINE else [line] for line in lines)
    pieces = tuple(check_text(piece, "The context") for own in parts for piece in own)
    grades = tuple(int(any(answer in piece for answer in answers)) for piece in pieces)
    if not any(grades):
        raise InputError("Its context does not hold its answer.")
    return LongRow(question, answers, pieces, grades, metric)


def long_qa_row(question: str, answers: tuple[str, ...], text: str, is_choice: bool) -> LongRow:
    """A question on a long text, whose pieces are its sentences."""
    if not (pieces := _sentences(check_text(text, "The context"))):
        raise InputError("Its context is empty.")
    return LongRow(question, answers, pieces, (0,) * len(pieces), "choice" if is_choice else "ROUGE-L")


@lru_cache(maxsize=1)  # a document's questions come together
def _sentences(text: str) -> tuple[str, ...]:
    return tuple(" ".join(text[start:end].split()) for start, end in split_sentences(text))
