"""Find the few passages of the documents that bear on a claim, from attention and from shared words."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import regex
from scipy.sparse import csr_array
from scipy.special import softmax

from headtrace.callers import kept_by_caller
from headtrace.judge.probe import Probe
from headtrace.judge.support.inputs import POINTERS, ClaimInputs
from headtrace.text.claims import Statement
from headtrace.text.documents import Document
from headtrace.text.passages import Passage, find_passages
from headtrace.text.sample import DOCUMENT_SETS_KEPT, Sample
from headtrace.text.words import Word, find_words, guess_language, is_english, stems_of, stop_words

_WORD_BUDGET = 80  # of evidence for one claim, beyond which no further passage is added
_LEAST_GAIN = 0.06  # the share of a claim that a further passage must newly account for
_LIKELY = 0.2  # a passage this likely to be the source is read even if it adds nothing
_FLOOR = 0.01  # attention below this is noise
_HAS_WORD = regex.compile(r"[\p{L}\p{N}]")
_REFERS_BACK = regex.compile(
    r"(?i)(?:\S+\s+){0,2}?(?:it|its|they|their|them|he|his|she|her|this|these|such|otherwise"
    r"|er|sie|es|ihre?|seine?|diese[rs]?|il|elle|ils|elles)\b"
)


class PassageIndex:
    """The passages of some documents, and which of them hold each word."""

    def __init__(self, documents: tuple[Document, ...]) -> None:
        self.documents = documents
        self.owners: list[int] = []  # the document of each passage
        self.passages: list[Passage] = []
        self._holders: dict[str, list[int]] = defaultdict(list)  # by stem
        self._stemmed: list[str] = []  # each passage's stems, with spaces around them
        self._leads: dict[str, list[int]] = defaultdict(list)
        lengths = []
        for number, document in enumerate(documents):
            title = set(stems_of(document.title or ""))
            for passage in find_passages(document.text):
                stems = stems_of(passage.text)
                self._stemmed.append(f" {' '.join(stems)} ")
                for term in set(stems):
                    self._holders[term].append(len(self.passages))
                for term in title.union(stems_of(passage.lead)):
                    self._leads[term].append(len(self.passages))
                lengths.append(len(stems))
                self.owners.append(number)
                self.passages.append(passage)
        self.lengths = np.array(lengths)
        self.is_english = all(is_english(document.text[:400]) for document in documents)
        self._text_starts = np.cumsum([0, *(len(document.text) for document in documents)])
        text = "".join(document.text for document in documents)
        letters = [ord(character) for character in set(text) if _HAS_WORD.match(character)]
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        self._letters_before = np.append(0, np.isin(codes, letters).cumsum())

    def holding(self, terms: Sequence[str]) -> np.ndarray:
        """[terms, passages]: 1 where the passage has the term, or a half if only its title or lead has."""
        held = np.zeros((len(terms), len(self.passages)))
        for row, term in enumerate(terms):
            held[row, self._leads.get(term, [])] = 0.5
            held[row, self._holders_of(term)] = 1
        return held

    def share(self, terms: Sequence[str]) -> np.ndarray:
        """[passages]: how much of `terms` each has."""
        return self.weights(terms) @ self.holding(terms)

    def weights(self, terms: Sequence[str]) -> np.ndarray:
        """They sum to 1. A term that many passages share says less about any one of them."""
        weights = np.array([max(1, len(self._holders_of(term))) ** -0.5 for term in terms])
        return weights / max(weights.sum(), 1e-9)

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

    def worded(self, chosen: Sequence[int]) -> str:
        """These passages as one text, in the documents' order, each with what it needs to be understood."""
        needed = set(chosen) | {at - 1 for at in chosen[:1] if self._leans(at)}
        parts: list[str] = []
        for at in sorted(needed):
            passage = self.passages[at]
            parts += (self.documents[self.owners[at]].title or "", passage.lead, passage.text)
        said = [part for part in dict.fromkeys(part.strip() for part in parts) if part]
        return " ".join(part + "." * bool(_HAS_WORD.match(part[-1])) for part in said)

    def _holders_of(self, term: str) -> list[int]:
        """An answer asks for few pairs, and indexing them all would be most of the work."""
        if " " in term and term not in self._holders:
            rarer = min((self._holders.get(stem, []) for stem in term.split(" ")), key=len)
            return [at for at in rarer if f" {term} " in self._stemmed[at]]
        return self._holders.get(term, [])

    def _leans(self, at: int) -> bool:
        is_prose = at > 0 and self.owners[at - 1] == self.owners[at] and self.passages[at].kind == "sentence"
        follows_short = is_prose and self.lengths[at - 1] <= _WORD_BUDGET / 2
        return follows_short and bool(_REFERS_BACK.match(self.passages[at].text))


@kept_by_caller(DOCUMENT_SETS_KEPT)
def index_of(documents: tuple[Document, ...]) -> PassageIndex:
    """The index, kept for a stream's later sentences and for further questions."""
    return PassageIndex(documents)


def pairs_of(stems: Sequence[str]) -> list[str]:
    """Each two neighbours as one term."""
    return [f"{left} {right}" for left, right in pairwise(stems)]


@dataclass(frozen=True)
class ClaimView:
    """One claim beside the documents: which passages share its words, and which the heads read for it."""

    index: PassageIndex
    question: str
    answer: str
    statement: Statement
    position: int  # how many claims come before it
    inputs: ClaimInputs
    pooling: csr_array

    @cached_property
    def language(self) -> str:
        return guess_language(f"{self.question} {self.statement.text}")

    @cached_property
    def words(self) -> list[Word]:
        """The claim's content words in the answer, without citation markers and framing. Never empty."""
        every, kept = find_words(self.answer, self.statement.start, self.statement.end), set(self.terms)
        return [word for word in every if word.stem in kept] or list(every)

    @cached_property
    def terms(self) -> list[str]:
        """The distinct stems of the statement's content words, also those from its question or lead-in."""
        return self._terms_of(self.statement.text)

    @cached_property
    def word_tokens(self) -> list[np.ndarray]:
        return [self.inputs.tokens_in(word.start, word.end) for word in self.words]

    @cached_property
    def attention(self) -> np.ndarray:
        """[pointers, words, passages]. The last pointer is read after each word, and the others before it."""
        rows = np.array([[tokens[0], tokens[0], tokens[-1] + 1] for tokens in self.word_tokens]).T
        return np.stack([self.inputs.attention[at, own] @ self.pooling for at, own in enumerate(rows)])

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        """[passages]: what the locator reads."""
        index, asked = self.index, self._terms_of(self.question)
        own = list(dict.fromkeys(word.stem for word in self.words))
        added = [stem for stem in own if stem not in asked] or own
        features = {
            "terms": index.share(self.terms),
            "asked": index.share(asked) * (len(added) < 4),  # a short answer says little on its own
            "added": index.share(added),
            "pairs": index.share(pairs_of(stems_of(self.statement.text))),
        }
        features |= {f"{name}_relative": share / (share.max() + 0.05) for name, share in features.items()}
        for name, by_word in zip(POINTERS, self.attention, strict=True):
            total = by_word.sum(0)
            features[name] = np.log(total / (total.sum() + 1e-9) + _FLOOR)
        return features | {"length": np.log1p(index.lengths)}

    def locate(self, locator: Probe) -> "Located":
        """The likeliest source, and then whichever passages account for most of the rest of the claim."""
        chances = softmax(locator.logit(self.features))
        stems, attention = [word.stem for word in self.words], self.attention.mean(0)
        attended = attention / (attention.sum(1, keepdims=True) + _FLOOR)
        accounts = (self.index.holding(stems) + attended) / 2  # [words, passages]
        weights, lengths = self.index.weights(stems), self.index.lengths
        chosen, added = [int(chances.argmax())], [1.0]
        while True:
            gains = 2 * weights @ np.maximum(accounts - accounts[:, chosen].max(1, keepdims=True), 0)
            gains += _LEAST_GAIN * chances / _LIKELY
            gains[chosen] = 0
            budget = max(_WORD_BUDGET, lengths[chosen[0]] + _WORD_BUDGET / 2)
            gains[lengths + lengths[chosen].sum() > budget] = 0
            if gains.max() < _LEAST_GAIN:
                return Located(chances, chosen, added)
            chosen.append(int(gains.argmax()))
            added.append(float(gains.max()))

    def _terms_of(self, text: str) -> list[str]:
        stops = stop_words(self.language)
        stems = (word.stem for word in find_words(text) if word.text.casefold() not in stops)
        return list(dict.fromkeys(stems))


@dataclass(frozen=True)
class Located:
    """Where a claim's evidence is."""

    chances: np.ndarray  # [passages], summing to 1: that this is its main source
    chosen: list[int]  # the passages that the entailment model reads, best first
    gains: list[float]  # for each of those: how much of the claim it adds to those before it


def views_of(sample: Sample, inputs: ClaimInputs) -> list[ClaimView]:
    """A view of each claim, or none at all if the documents have no text."""
    claims, index = [said for said in sample.statements if said.is_claim], index_of(sample.documents)
    if not (claims and len(inputs.places) and index.passages):
        return []
    pooling = index.pooling(inputs.places)
    return [
        ClaimView(index, sample.question, sample.answer, statement, position, inputs, pooling)
        for position, statement in enumerate(claims)
    ]
