"""RAGTruth (Niu et al. 2024): in its official two files, or as one source a line with its responses."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from headtrace.datasets.rows import Label, LabelledRow, Split
from headtrace.errors import InputError
from headtrace.logs import RawRow, parse_records
from headtrace.text.documents import Document

_SPLITS: dict[str | None, Split] = {"train": "dev", "test": "test"}
_UNDERCOUNTED_WEIGHT = 2.5  # takes a faulty share of 37% back to 19%
# These two tasks have no question, so they get their instruction in brief.
_SUMMARY = "Summarize the news article."
_OVERVIEW = "Write an objective overview of the local business, based only on the structured data."


class _Label(BaseModel):
    start: int
    end: int
    label_type: str = ""


class _Response(BaseModel):
    response: str
    labels: list[_Label]
    split: str | None = None

    @model_validator(mode="after")
    def _labels_fit(self) -> "_Response":
        for label in self.labels:
            if not 0 <= label.start <= label.end or label.start > len(self.response):
                raise ValueError(f"the label from {label.start} to {label.end} lies outside the response")
        return self


class _Joined(BaseModel):
    source: str | dict[str, Any]
    responses: list[_Response]


class _Keyed(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    source_id: str


class _OfficialResponse(_Response, _Keyed):
    """A line of response.jsonl."""


class _OfficialSource(_Keyed):
    """A line of source_info.jsonl."""

    source_info: str | dict[str, Any]


def is_ragtruth(fields: Mapping[str, Any]) -> bool:
    """Whether a row is one source with its responses."""
    return "source" in fields and isinstance(fields.get("responses"), list)


def is_official(fields: Mapping[str, Any]) -> bool:
    """Whether a row is from response.jsonl or source_info.jsonl."""
    return "source_id" in fields and ("source_info" in fields or {"response", "labels"} <= fields.keys())


def question_and_documents(source: str | Mapping[str, Any]) -> tuple[str, tuple[Document, ...]]:
    """What the generators were given: a question with passages, a news article or a business's record."""
    if isinstance(source, str):
        return _SUMMARY, (Document(source),)
    if "passages" not in source:
        return _OVERVIEW, (Document(json.dumps(source, ensure_ascii=False)),)
    if not (isinstance(source["passages"], str) and isinstance(source.get("question"), str)):
        raise InputError('A RAGTruth source with "passages" needs those and its "question" as text.')
    passages = re.split(r"(?m)^passage \d+:", source["passages"])
    return source["question"], tuple(Document(text.strip()) for text in passages if text.strip())


def joined_rows(raw: Sequence[RawRow]) -> Iterator[LabelledRow]:
    """One row for each response of each source."""
    records = parse_records(_Joined, raw)
    rows = [_row(record.source, response) for record in records for response in record.responses]
    # Some published QA samples keep only questions with a faulty answer, which doubles the share of those.
    is_selected = all(any(response.labels for response in record.responses) for record in records)
    for row in rows:
        is_undercounted = is_selected and not row.has_fault and row.dataset == "ragtruth qa"
        yield replace(row, weight=_UNDERCOUNTED_WEIGHT) if is_undercounted else row


def official_rows(raw: Sequence[RawRow]) -> Iterator[LabelledRow]:
    """One row for each response, given the lines of both files."""
    sources = parse_records(_OfficialSource, [row for row in raw if "source_info" in row.fields])
    by_id = {source.source_id: source.source_info for source in sources}
    lines = [row for row in raw if "source_info" not in row.fields]
    if not lines:
        raise InputError(f"{raw[0].path} has RAGTruth's sources only. Give its response.jsonl too.")
    for line, response in zip(lines, parse_records(_OfficialResponse, lines), strict=True):
        if response.source_id not in by_id:
            raise InputError(
                f"{line.where}: no file has the source {response.source_id}. Give source_info.jsonl too."
            )
        yield _row(by_id[response.source_id], response)


def _row(source: str | Mapping[str, Any], response: _Response) -> LabelledRow:
    question, documents = question_and_documents(source)
    task = {_SUMMARY: "summary", _OVERVIEW: "data2txt"}.get(question, "qa")
    labels = tuple(
        Label(label.start, label.end, "contradicted" if "Conflict" in label.label_type else "unsupported")
        for label in response.labels
    )
    group = question if task == "qa" else documents[0].text
    split = _SPLITS.get(response.split, "all")
    return LabelledRow(question, documents, response.response, labels, f"ragtruth {task}", group, split=split)
