"""Sum up an audit in one pass, in memory that does not grow with its rows."""

import hashlib
import heapq
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field

from headtrace.answering.grounding import is_from_memory, memory_share
from headtrace.audit.record import AuditRecord
from headtrace.errors import InputError
from headtrace.text.documents import Document
from headtrace.text.rows import RawRow
from headtrace.text.rows.columns import Columns, logged_row

SHOWN = 25  # of the worst rows, the errors and the unused documents


@dataclass
class Summary:
    model: str = ""
    traced: int = 0
    generated: int = 0
    from_memory: int = 0  # answers
    with_conflict: int = 0
    without_citation: int = 0
    failed: int = 0
    spans: Counter[str] = field(default_factory=Counter)
    documents: int = 0  # distinct ones
    never_used: int = 0
    most_wasted: list[tuple[str, int]] = field(default_factory=list)  # never used, with how often retrieved
    worst: list[AuditRecord] = field(default_factory=list)
    errors: list[AuditRecord] = field(default_factory=list)

    @property
    def memory_share(self) -> float:
        return self.from_memory / max(self.traced, 1)

    def figures(self) -> list[tuple[str, int, int]]:
        """Each with its count, and what that is out of."""
        return [
            ("Answers from memory", self.from_memory, self.traced),
            ("Answers that a document contradicts", self.with_conflict, self.traced),
            ("Answers that use no document", self.without_citation, self.traced),
            ("Spans from memory", self.spans["memory"], self.spans.total()),
            ("Documents never used", self.never_used, self.documents),
            ("Rows that could not be traced", self.failed, self.traced + self.failed),
        ]


def summarise(pairs: Iterable[tuple[AuditRecord, RawRow]], columns: Columns) -> Summary:
    """From each record and its row of the input, which has the documents' texts."""
    summary = Summary()
    worst: list[tuple[tuple[bool, float, int], AuditRecord]] = []
    # An unnamed database lives on disk, and is deleted on closing.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE seen (key BLOB PRIMARY KEY, name TEXT, times INT, used INT)")
        for place, (record, row) in enumerate(pairs):
            if (result := record.result) is None:
                summary.failed += 1
                summary.errors += [record][: SHOWN - len(summary.errors)]
                continue
            has_conflict = any(span.conflicts for span in result.spans)
            summary.model, summary.traced = result.model, summary.traced + 1
            summary.generated += record.generated
            summary.from_memory += is_from_memory(result)
            summary.with_conflict += has_conflict
            summary.without_citation += not any(one.used for one in result.documents)
            summary.spans.update(span.source for span in result.spans)
            with suppress(InputError):
                result._showing(logged_row(row.fields, columns).documents)
            seen.executemany(
                "INSERT INTO seen VALUES (?, ?, 1, ?) "
                "ON CONFLICT DO UPDATE SET times = times + 1, used = max(used, excluded.used)",
                [
                    (*_identity(text), use.used)
                    for text, use in zip(result._texts, result.documents, strict=False)
                ],
            )
            if has_conflict or memory_share(result):
                keep = heapq.heappush if len(worst) < SHOWN else heapq.heappushpop
                keep(worst, ((has_conflict, memory_share(result), -place), record))
        summary.documents, summary.never_used = seen.execute(
            "SELECT count(*), count(*) FILTER (WHERE NOT used) FROM seen"
        ).fetchone()
        summary.most_wasted = seen.execute(
            "SELECT name, times FROM seen WHERE NOT used ORDER BY times DESC, rowid LIMIT ?", [SHOWN]
        ).fetchall()
    summary.worst = [record for _, record in sorted(worst, reverse=True)]
    return summary


def _identity(document: Document) -> tuple[bytes, str]:
    """By its text, since many logs number the documents of each row anew."""
    words = " ".join(document.text.split())
    name = words if len(words) <= 100 else f"{words[:99]}…"
    return hashlib.sha256(words.encode()).digest()[
        :12
    ], name if document.id is None else f"{document.id}: {name}"
