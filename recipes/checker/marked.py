"""Read answers whose labels are marks in their text. data/README.md describes the format."""

import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from headtrace.datasets.ragtruth import question_and_documents
from headtrace.datasets.rows import Label, LabelledRow
from headtrace.text.documents import Document

_PART = re.compile(r"^--- (question|document|answer|source)\b[ \t]*(.*)\n", re.MULTILINE)
_MARK = re.compile(r"⟦(?P<right>[^⟦⟧¦]*)¦(?P<wrong>[^⟦⟧¦]*)¦(?P<kind>[cu])⟧|⟪(?P<idle>[^⟪⟫]*)⟫")


@dataclass(frozen=True)
class Item:
    dataset: str
    question: str
    documents: tuple[Document, ...]
    marked: str

    @property
    def edits(self) -> int:
        return sum(mark["kind"] is not None for mark in _MARK.finditer(self.marked))

    def row(self, wrong=()) -> LabelledRow:
        """The answer with the edits of these numbers made wrong. Each right one is labelled too."""
        answer, labels, end, number = "", [], 0, 0
        for mark in _MARK.finditer(self.marked):
            answer, end = answer + self.marked[end : mark.start()], mark.end()
            if mark["kind"] is None:
                text, support = mark["idle"], "no_claim"
            elif (number := number + 1) - 1 in wrong:
                text, support = mark["wrong"], "contradicted" if mark["kind"] == "c" else "unsupported"
            else:
                text, support = mark["right"], "supported"
            if text.strip():
                start = len(answer) + len(text) - len(text.lstrip())
                labels.append(Label(start, len(answer) + len(text.rstrip()), support))
            elif support != "supported":  # the fault is that words were left out
                labels.append(Label(max(len(answer.rstrip()) - 1, 0), len(answer.rstrip()), support))
            answer += text
            if (
                not text
                and re.search(r"(?m)^[ \t]*(?:[-*+]|\d+\.)?[ \t]*\Z", answer)
                and self.marked[end : end + 1] == "\n"
            ):
                answer, end = answer[: answer.rfind("\n") + 1], end + 1  # an added line goes with its bullet
        group = "\n".join(document.text for document in self.documents)
        answer = (answer + self.marked[end:]).rstrip()
        return LabelledRow(self.question, self.documents, answer, tuple(labels), self.dataset, group)

    def variants(self) -> list[LabelledRow]:
        """Two answers, in which each edit is once right and once wrong."""
        half = set(random.Random(self.marked).sample(range(self.edits), self.edits // 2))
        rows = dict.fromkeys(map(self.row, (half, set(range(self.edits)) - half)))
        return [row for row in rows if row.answer]

    def twins(self) -> list[LabelledRow]:
        """The faithful answer, and one with a single fault."""
        wrong = [self.row([random.Random(self.marked).randrange(self.edits)])] if self.edits else []
        return [row for row in (self.row(), *wrong) if row.answer]


def items_in(path: Path, dataset: str, sources: Mapping[str, object]) -> Iterator[Item]:
    """An item with `--- source ID` takes its question and its document from RAGTruth's `sources`."""
    for text in re.split(r"(?m)^=== item.*\n", path.read_text("utf-8"))[1:]:
        _, *parts = _PART.split(text)
        question, documents, answer = "", (), ""
        for kind, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            if kind == "source":
                question, documents = question_and_documents(sources[name.strip()])
            elif kind == "document":
                documents += (Document(body.strip("\n")),)
            elif kind == "question":
                question = body.strip()
            else:
                answer = body.strip()
        yield Item(dataset, question, documents, answer)
