"""Sum up an audit in one pass, in memory that does not grow with its rows."""

import hashlib
import heapq
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from headtrace.answering.grounding import is_from_memory, memory_share
from headtrace.audit.record import AuditRecord
from headtrace.audit.support import conflicts_of, flagged_claims, verdict_of, wrong_markers
from headtrace.audit.thresholds import threshold_name
from headtrace.judge.diagnosis import is_refusal
from headtrace.results import Result
from headtrace.results.types import shown_documents
from headtrace.text.documents import Document

LISTED = 3  # of the worst rows and the errors, in the terminal
_MOST_WASTED = 25  # documents
_Ranked = list[tuple[tuple[float, int], AuditRecord]]  # a heap, by score and then by the earlier place


class Figure(NamedTuple):
    """A count, and what it is out of."""

    label: str
    part: int
    whole: int


@dataclass
class Summary:
    """What an audit's records come to. A count is of answers unless its name says otherwise."""

    model: str = ""
    rows: int = 0
    late: int = 0  # further rows, which came during the run
    is_limited: bool = False  # the log goes on beyond the limit on rows
    flag_below: float | None = None  # the threshold of these counts; None is the default
    stored_flag_below: float | None = None  # that of the flags in the results
    is_repairing: bool = False
    generated: int = 0
    checkers: Counter[str | None] = field(default_factory=Counter)  # None stands for heads alone
    flagged: int = 0  # with a contradicted or unsupported claim
    contradicted: int = 0
    claims: Counter[str] = field(default_factory=Counter)
    # By diagnosis: the flagged answers, and those that make no claim. Without a question there is none.
    faults: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    markers: int = 0
    wrong_markers: int = 0
    repaired: int = 0
    withheld: int = 0
    repairs: Counter[str] = field(default_factory=Counter)  # changes, by kind
    reviewers: Counter[str] = field(default_factory=Counter)  # claims, by who gave an opinion
    review_errors: Counter[str] = field(default_factory=Counter)  # by cause
    from_memory: int = 0
    without_citation: int = 0
    spans: Counter[str] = field(default_factory=Counter)
    documents: int = 0  # distinct ones
    never_used: int = 0
    most_wasted: list[tuple[str, int]] = field(default_factory=list)  # never used, with how often retrieved
    worst: list[AuditRecord] = field(default_factory=list)  # flagged ones, by falling risk
    most_from_memory: list[AuditRecord] = field(default_factory=list)  # of those that are not flagged
    errors: list[AuditRecord] = field(default_factory=list)

    @property
    def judged(self) -> int:
        """The number of answers whose claims were judged."""
        return self.checkers.total()

    @property
    def unjudged(self) -> int:
        """The number of rows without a checked result."""
        return self.rows - self.judged

    def share_against(self, answers: int) -> float:
        """What a gate goes by: these answers and every unjudged row, since only a checked one may pass."""
        return (answers + self.unjudged) / self.rows if self.rows else 1.0

    def support_figures(self) -> list[Figure]:
        """Say whether the documents back the answers and, where that applies, why not and what was done."""
        flagged = self.claims["contradicted"] + self.claims["unsupported"]
        return [
            Figure("Answers with a contradicted or unsupported claim", self.flagged, self.judged),
            Figure("Answers with a contradicted claim", self.contradicted, self.judged),
            Figure("Claims contradicted or unsupported", flagged, flagged + self.claims["supported"]),
            Figure("Rows that could not be judged", self.unjudged, self.rows),
            *(figure for figure in self._further_figures(flagged + self.claims["supported"]) if figure.whole),
        ]

    def _further_figures(self, claims: int) -> Iterator[Figure]:
        for name, causes in (("Flagged answers", self.faults), ("Refusals", self.refusals)):
            yield Figure(f"{name} where retrieval missed the answer", causes["retrieval"], causes.total())
            yield Figure(f"{name} where the generator had the answer", causes["generation"], causes.total())
        yield Figure("Citation markers that are wrong", self.wrong_markers, self.markers)
        if self.is_repairing:
            yield Figure("Flagged answers repaired", self.repaired, self.flagged)
            yield Figure("Flagged answers withheld, with nothing left", self.withheld, self.flagged)
            yield Figure(
                "Repairs that correct, and do not remove", self.repairs["corrected"], self.repairs.total()
            )
        if self.reviewers or self.review_errors:
            yield Figure("Claims with a reviewer's opinion", self.reviewers.total(), claims)
            yield Figure("Answers for which a review failed", self.review_errors.total(), self.judged)

    def origin_figures(self) -> list[Figure]:
        """Say where the answers' words came from."""
        return [
            Figure("Answers from memory", self.from_memory, self.judged),
            Figure("Answers that use no document", self.without_citation, self.judged),
            Figure("Spans from memory", self.spans["memory"], self.spans.total()),
            Figure("Documents never used", self.never_used, self.documents),
        ]

    def notes(self) -> list[str]:
        """Say what judged the claims, and which answers are not the log's or are left out."""
        notes = [
            f"{count:,} of {self.judged:,} answers were judged by "
            + (f"heads and {name}." if name else "heads alone, which can miss small edits.")
            for name, count in self.checkers.most_common()
        ]
        if self.reviewers:
            notes.append(f"Doubtful claims were reviewed by {' and '.join(sorted(self.reviewers))}.")
        for cause, count in self.review_errors.most_common(LISTED):
            notes.append(f"In {count:,} of the answers, a claim kept its first verdict. {cause}")
        if self.flag_below is not None:
            notes.append(f"A claim is flagged where its p_supported is below {self.flag_below:g}.")
        if self.flag_below != self.stored_flag_below:
            kept = "flags and repairs" if self.is_repairing else "flags"
            notes.append(f"The results file keeps the {kept} of {threshold_name(self.stored_flag_below)}.")
        if self.is_repairing:
            notes.append("Figures and gates count the answers as they were written, before any repair.")
        if self.generated:
            notes.append(f"The model wrote {self.generated:,} of the answers itself.")
        if self.late:
            now = self.rows + self.late
            notes.append(
                f"The log grew from {self.rows:,} to {now:,} rows meanwhile. Run it again for those."
            )
        if self.is_limited:
            notes.append(
                f"The log goes on beyond --limit, and only its first {self.rows:,} rows were audited."
            )
        return notes

    def add(self, record: AuditRecord) -> None:
        """Count one record."""
        self.rows += 1
        if (result := record.checked) is None:
            self.errors += [record][: LISTED - len(self.errors)]
            return
        self.model = result.model
        self.generated += record.generated
        self.from_memory += is_from_memory(result)
        self.without_citation += not any(document.used for document in result.documents)
        self.spans.update(span.source for span in result.spans)
        self.checkers[result.checker] += 1
        self.flagged += record.outcome == "flagged"
        self.contradicted += verdict_of(result) == "contradicted"
        self.claims.update(str(claim.support) for claim in result.claims())
        if result.diagnosis:
            (self.refusals if is_refusal(result.claims()) else self.faults)[result.diagnosis] += 1
        self.markers += sum(len(claim.markers) for claim in result.claims())
        self.wrong_markers += len(wrong_markers(result))
        self.reviewers.update(claim.reviewed_by for claim in result.claims() if claim.reviewed_by)
        self.review_errors.update(filter(None, [result.review_error]))
        if record.result:
            self.repaired += bool(record.result.repairs)
            self.withheld += record.result.abstained
            self.repairs.update(repair.kind for repair in record.result.repairs)


def summarise(records: Iterable[AuditRecord], summary: Summary) -> None:
    """Add up records whose results show their documents."""
    riskiest: _Ranked = []
    remembered: _Ranked = []
    # An unnamed database lives on disk, and is deleted on closing.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE seen (key BLOB PRIMARY KEY, name TEXT, times INT, used INT)")
        for place, record in enumerate(records):
            summary.add(record)
            if (result := record.checked) is None:
                continue
            _count_uses(seen, result)
            if flagged_claims(result):
                _rank(riskiest, result.risk or 0.0, place, record)
            elif is_from_memory(result):
                _rank(remembered, memory_share(result), place, record)
        summary.documents, summary.never_used = seen.execute(
            "SELECT count(*), count(*) FILTER (WHERE NOT used) FROM seen"
        ).fetchone()
        summary.most_wasted = seen.execute(
            "SELECT name, times FROM seen WHERE NOT used ORDER BY times DESC, rowid LIMIT ?", [_MOST_WASTED]
        ).fetchall()
    summary.worst = [record for _, record in sorted(riskiest, reverse=True)]
    summary.most_from_memory = [record for _, record in sorted(remembered, reverse=True)]


def _rank(ranked: _Ranked, score: float, place: int, record: AuditRecord) -> None:
    keep = heapq.heappush if len(ranked) < LISTED else heapq.heappushpop
    keep(ranked, ((score, -place), record))


def _count_uses(seen: sqlite3.Connection, result: Result) -> None:
    """A document that contradicts the answer is no waste: it is the one that the answer should have used."""
    disputing = {conflict.document for conflict in conflicts_of(result)}
    uses = zip(shown_documents(result), result.documents, strict=False)
    seen.executemany(
        "INSERT INTO seen VALUES (?, ?, 1, ?) "
        "ON CONFLICT DO UPDATE SET times = times + 1, used = max(used, excluded.used)",
        [(*_identity(text), use.used or use.index in disputing) for text, use in uses],
    )


def _identity(document: Document) -> tuple[bytes, str]:
    """By its text, since many logs number the documents of each row anew."""
    words = " ".join(document.text.split())
    name = words if len(words) <= 100 else f"{words[:99]}…"
    key = hashlib.sha256(words.encode()).digest()[:12]
    return key, name if document.id is None else f"{document.id}: {name}"
