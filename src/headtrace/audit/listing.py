"""Every row of an audit as the report lists it, worst first. It is sorted on disk, to spare memory."""

import heapq
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from headtrace.answering.grounding import is_from_memory
from headtrace.audit.record import AuditRecord
from headtrace.audit.support import verdict_of, worst_claim
from headtrace.results import Claim, Result
from headtrace.results.outline import Outline
from headtrace.results.support import judged_part, wording

MOST_WHOLE = 2000  # answers whose whole result is kept, to be shown beside its documents
# The page holds one letter for each row, by which it filters. That of an answer from memory is a capital.
_LETTERS = {"contradicted": "c", "unsupported": "u", "supported": "s", "no_claim": "n", None: "x"}
# The page opens on the first that has rows, so those that need a look come before the others.
_FILTERS = {
    "Flagged": "cuCU",
    "Contradicted": "cC",
    "Unsupported": "uU",
    "Not judged": "x",
    "Supported": "sS",
    "No claim": "nN",
    "From memory": "CUSN",
    "All": "cusnxCUSN",
}


class ListedClaim(NamedTuple):
    """A claim with its best evidence."""

    support: str | None
    verdict: str
    text: str
    evidence: list[tuple[str, str]]  # where a sentence is, and its text


class Entry(NamedTuple):
    """What the list shows of a row. A bad one has only its id, its line and its `error`."""

    id: str | int
    line: int
    error: str | None = None
    support: str | None = None
    verdict: str = "not judged"
    risk: float | None = None
    is_from_memory: bool = False
    question: str = ""
    answer: str = ""
    fault: str = ""  # the claim that gives it its verdict, if that is flagged
    claims: tuple[ListedClaim, ...] = ()


class Listing:
    """Flagged answers by falling risk, then the rows that were not judged, and then the other answers."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # an unnamed one is deleted on closing
        self._database.executescript(
            "CREATE TABLE entries (rank REAL, letter TEXT, entry BLOB, result BLOB);"
            "CREATE INDEX by_rank ON entries (rank DESC);"
        )
        self._letters = Counter[str]()
        self._highest: list[tuple[float, int]] = []  # a heap

    def close(self) -> None:
        """Delete it."""
        self._database.close()

    def taking(self, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
        """List each record on its way to another reader."""
        for place, record in enumerate(records):
            entry = _entry(record)
            letter = _LETTERS[entry.support]
            rank = {"c": 4, "u": 4, "x": 2}.get(letter, 0) + (entry.risk or 0.0)
            letter = letter.upper() if entry.is_from_memory else letter
            whole = pickle.dumps(record.result) if record.checked and self._is_high(rank, place) else None
            self._database.execute(
                "INSERT INTO entries VALUES (?, ?, ?, ?)", (rank, letter, pickle.dumps(entry), whole)
            )
            self._letters[letter] += 1
            yield record

    def _is_high(self, rank: float, place: int) -> bool:
        if len(self._highest) < MOST_WHOLE:
            heapq.heappush(self._highest, (rank, -place))
            return True
        return heapq.heappushpop(self._highest, (rank, -place)) != (rank, -place)

    def filters(self) -> list[tuple[str, str, int]]:
        """The name, the letters and the number of rows of each filter that has any."""
        counts = ((name, own, sum(self._letters[letter] for letter in own)) for name, own in _FILTERS.items())
        return [counted for counted in counts if counted[2]]

    def letters(self) -> str:
        """One for each row, in order."""
        return "".join(letter for (letter,) in self._sorted("letter"))

    def __iter__(self) -> Iterator[tuple[Entry, Result | None]]:
        kept = 0
        for entry, whole in self._sorted("entry, result"):
            kept += whole is not None
            yield pickle.loads(entry), pickle.loads(whole) if whole and kept <= MOST_WHOLE else None

    def _sorted(self, columns: str) -> sqlite3.Cursor:
        return self._database.execute(f"SELECT {columns} FROM entries ORDER BY rank DESC, rowid")


def _entry(record: AuditRecord) -> Entry:
    if (result := record.checked) is None:
        return Entry(record.id, record.line, record.error or "")
    support, worst, outline = verdict_of(result), worst_claim(result), Outline(result)
    return Entry(
        record.id,
        record.line,
        support=support,
        verdict=wording(worst) if worst else support.replace("_", " "),
        risk=result.risk,
        is_from_memory=is_from_memory(result),
        question=result.question,
        answer=judged_part(result).answer,
        fault=worst.text if worst else "",
        claims=tuple(_listed(claim, outline) for claim in result.claims()),
    )


def _listed(claim: Claim, outline: Outline) -> ListedClaim:
    best = (claim.conflicts if claim.is_flagged else claim.citations)[:1]
    evidence = [(outline.name(citation.document), citation.quote) for citation in best]
    return ListedClaim(claim.support, wording(claim), claim.text, evidence)
