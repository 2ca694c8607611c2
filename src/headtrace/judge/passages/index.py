"""The passages of some documents, by their words and by the records that they form."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import regex
from scipy.sparse import csr_array

from headtrace.callers import kept_by_caller
from headtrace.judge.passages.splitting import Passage, find_passages
from headtrace.text.documents import Document
from headtrace.text.postings import Postings, incidence, rarities
from headtrace.text.sample import DOCUMENT_SETS_KEPT
from headtrace.text.words import stems_of

_HAS_WORD = regex.compile(r"[\p{L}\p{N}]")
_RECORD_BREAK = regex.compile(r"\n[ \t\r]*\n|[{}]")


class PassageIndex:
    """The passages of some documents, and which of them hold each word."""

    def __init__(self, documents: tuple[Document, ...]) -> None:
        self.documents = documents
        self.owners: list[int] = []  # the document of each passage
        self.passages: list[Passage] = []
        self._postings: Postings = defaultdict(list)  # by stem
        self._stemmed: list[str] = []  # each passage's stems, with spaces around them
        self._leads: Postings = defaultdict(list)
        lengths = []
        for number, document in enumerate(documents):
            title = set(stems_of(document.title or ""))
            for passage in find_passages(document.text):
                stems = stems_of(passage.text)
                self._stemmed.append(f" {' '.join(stems)} ")
                for term in set(stems):
                    self._postings[term].append(len(self.passages))
                for term in title.union(stems_of(passage.lead)):
                    self._leads[term].append(len(self.passages))
                lengths.append(len(stems))
                self.owners.append(number)
                self.passages.append(passage)
        self.lengths = np.array(lengths)
        self.records = np.cumsum([self._begins_record(at) for at in range(len(self.passages))])
        self._text_starts = np.cumsum([0, *(len(document.text) for document in documents)])
        text = "".join(document.text for document in documents)
        letters = [ord(character) for character in set(text) if _HAS_WORD.match(character)]
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        self._letters_before = np.append(0, np.isin(codes, letters).cumsum())

    def holding(self, terms: Sequence[str]) -> np.ndarray:
        """[terms, passages]: 1 where the passage has the term, or a half if only its title or lead has."""
        own, led = list(map(self._postings_of, terms)), [self._leads.get(term, ()) for term in terms]
        return np.maximum(incidence(own, len(self.passages)), incidence(led, len(self.passages)) / 2)

    def share(self, terms: Sequence[str]) -> np.ndarray:
        """[passages]: how much of `terms` each has."""
        return self.weights(terms) @ self.holding(terms)

    def weights(self, terms: Sequence[str]) -> np.ndarray:
        """[terms]: how much each says about a passage that has it."""
        return rarities(list(map(self._postings_of, terms)))

    def pooling(self, places: np.ndarray) -> csr_array:
        """[tokens, passages]: 1 for the tokens of a passage, but not for punctuation, where heads idle."""
        stride = max((len(document.text) for document in self.documents), default=0) + 1
        shifts = stride * np.array(self.owners)
        starts = shifts + np.array([passage.start for passage in self.passages])
        ends = shifts + np.array([passage.end for passage in self.passages])
        last = stride * places[:, 0].astype(np.int64) + places[:, 2] - 1
        owner = np.searchsorted(starts, last, "right") - 1
        before, first = self._letters_before, self._text_starts[places[:, 0]]
        stops = np.minimum(first + places[:, 2], self._text_starts[places[:, 0] + 1])
        is_word = before[stops] > before[np.minimum(first + places[:, 1], stops)]
        tokens = np.flatnonzero((owner >= 0) & (last < ends[owner]) & is_word)
        ones = np.ones(len(tokens), dtype=np.float32)
        return csr_array((ones, (tokens, owner[tokens])), shape=(len(places), len(self.passages)))

    def _postings_of(self, term: str) -> list[int]:
        """An answer asks for few pairs, and indexing them all would be most of the work."""
        if " " in term and term not in self._postings:
            rarer = min((self._postings.get(stem, []) for stem in term.split(" ")), key=len)
            return [at for at in rarer if f" {term} " in self._stemmed[at]]
        return self._postings.get(term, [])

    def _begins_record(self, at: int) -> bool:
        """A record is a paragraph, an object's fields, an option with its text, or a speaker's turn."""
        passage, earlier = self.passages[at], self.passages[at - 1]
        if not at or self.owners[at] != self.owners[at - 1] or passage.kind != earlier.kind:
            return True
        gap = self.documents[self.owners[at]].text[earlier.end : passage.start]
        is_led_by_it = bool(passage.lead) and earlier.text.startswith(passage.lead.rstrip(".:"))
        return bool(_RECORD_BREAK.search(gap)) or (passage.lead != earlier.lead and not is_led_by_it)


@kept_by_caller(DOCUMENT_SETS_KEPT)
def index_of(documents: tuple[Document, ...]) -> PassageIndex:
    """The index, kept for a stream's later sentences and for further questions."""
    return PassageIndex(documents)
