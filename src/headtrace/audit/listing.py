"""Every row of an audit as the report lists it, worst first. It is sorted on disk, to spare memory."""

import heapq
import pickle
import random
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from headtrace.answering.grounding import is_from_memory
from headtrace.audit.record import AuditRecord
from headtrace.results import Claim
from headtrace.results.types import shown_documents, with_documents

MOST_WHOLE = 2000  # answers whose whole record is kept, to be shown beside its documents and marked
# A row has a bit for each filter that it is under. The page opens on the first that has rows.
FILTERS = (
    "Flagged", "Contradicted", "Unsupported", "Not judged", "Supported", "No claim", "From memory",
    "Retrieval's fault", "Generator's fault", "Wrong marker", "Repaired", "Generated", "All",
)  # fmt: skip
_Heap = list[tuple[float, int]]  # a score, and minus the row's number, so that the earlier row wins a tie


def hundredths(claim: Claim) -> int:
    """Its `p_supported` for the slider. That is below a threshold in hundredths exactly when this is."""
    return 100 if claim.p_supported is None else int(round(claim.p_supported * 100, 6))


class Listing:
    """Flagged answers by falling risk, then the rows that were not judged, and then the other answers."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # an unnamed one is deleted on closing
        self._database.executescript(
            "CREATE TABLE entries (number INTEGER PRIMARY KEY, rank REAL, bits INT, lowest INT, record BLOB);"
            "CREATE INDEX by_rank ON entries (rank DESC, number, bits, lowest);"
            "CREATE TABLE whole (number INTEGER PRIMARY KEY, record BLOB);"
        )
        self.counts = Counter[str]()  # of the rows under each filter
        self.claims = Counter[tuple[int, bool]]()  # by their hundredths, and whether they are flagged
        self.flag_below: float | None = None
        self._worst: _Heap = []
        self._sampled: _Heap = []
        self._chance = random.Random(0)

    def close(self) -> None:
        """Delete it."""
        self._database.close()

    def taking(self, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
        """List each record on its way to another reader."""
        for number, record in enumerate(records):
            filters, checked = filters_of(record), record.checked
            claims = [own for own in checked.claims() if own.support != "no_claim"] if checked else []
            rank = 2 if checked is None else 4 * ("Flagged" in filters) + (checked.risk or 0.0)
            bits = sum(1 << FILTERS.index(name) for name in filters)
            lowest = min(map(hundredths, claims), default=100)
            entry = number, rank, bits, lowest, pickle.dumps(_without_documents(record))
            self._database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", entry)
            self.counts.update(filters)
            self.claims.update((hundredths(claim), claim.is_flagged) for claim in claims)
            if checked:
                self.flag_below = checked.flag_below
                is_sampled = _is_high(self._sampled, self._chance.random(), number)
                if _is_high(self._worst, rank, number) or is_sampled:
                    self._database.execute("INSERT INTO whole VALUES (?, ?)", (number, pickle.dumps(record)))
            yield record

    def columns(self) -> dict[str, list[int]]:
        """For each row in order: the bits of its filters, and the hundredths of its weakest claim."""
        return {name: [value for (value,) in self._sorted(name)] for name in ("bits", "lowest")}

    def whole(self) -> Iterator[tuple[int, AuditRecord]]:
        """Some records with their documents, each with its place in the list.

        The worst take turns with a random sample, since marks on the worst alone would show no missed error.
        """
        pairs = zip(sorted(self._worst, reverse=True), sorted(self._sampled, reverse=True), strict=True)
        places = dict.fromkeys(islice(dict.fromkeys(-number for _, number in chain(*pairs)), MOST_WHOLE), 0)
        places |= {number: at for at, (number,) in enumerate(self._sorted("number")) if number in places}
        for number, place in places.items():
            found = self._database.execute("SELECT record FROM whole WHERE number = ?", [number])
            yield place, pickle.loads(found.fetchone()[0])

    def __iter__(self) -> Iterator[AuditRecord]:
        return (pickle.loads(record) for (record,) in self._sorted("record"))

    def _sorted(self, column: str) -> sqlite3.Cursor:
        return self._database.execute(f"SELECT {column} FROM entries ORDER BY rank DESC, number")


def _is_high(heap: _Heap, score: float, number: int) -> bool:
    if len(heap) < MOST_WHOLE:
        heapq.heappush(heap, (score, -number))
        return True
    return heapq.heappushpop(heap, (score, -number)) != (score, -number)


def _without_documents(record: AuditRecord) -> AuditRecord:
    """The documents keep their titles, by which quotes name them."""
    if record.result is None:
        return record
    titles = [replace(document, text="", pages=()) for document in shown_documents(record.result)]
    return replace(record, result=with_documents(record.result.model_copy(), titles))


def filters_of(record: AuditRecord) -> list[str]:
    """A row is under each verdict that one of its flagged claims has."""
    holds = {"Generated": record.generated, "All": True, "Not judged": record.checked is None}
    if (result := record.checked) and record.result:
        supports = {claim.support for claim in result.claims()}
        holds |= {
            "Flagged": record.outcome == "flagged",
            "Contradicted": "contradicted" in supports,
            "Unsupported": "unsupported" in supports,
            "Supported": record.outcome == "passed" and "supported" in supports,
            "No claim": supports == {"no_claim"},
            "From memory": is_from_memory(result),
            "Retrieval's fault": result.diagnosis == "retrieval",
            "Generator's fault": result.diagnosis == "generation",
            "Wrong marker": any(not own.is_right for claim in result.claims() for own in claim.markers),
            "Repaired": bool(record.result.repairs),
        }
    return [name for name, is_under in holds.items() if is_under]
