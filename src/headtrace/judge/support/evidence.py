"""Find the few passages of the documents that bear on a claim, from attention and from shared words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from headtrace.judge.passages.index import PassageIndex, index_of
from headtrace.judge.probe import Probe
from headtrace.judge.support.inputs import POINTERS, ClaimInputs
from headtrace.text.claims import Statement
from headtrace.text.sample import Sample
from headtrace.text.words import Word, find_words, guess_language, stems_of, stop_words

_WORD_BUDGET = 80  # of evidence for one claim, beyond which no further passage is added
_LEAST_GAIN = 0.06  # the share of a claim that a further passage must newly account for
_LIKELY = 0.2  # a passage this likely to be the source is read even if it adds nothing
_FLOOR = 0.01  # attention below this is noise
_FEW_WORDS = 4  # a claim with fewer says little without its place
_FULL = 0.88  # of a budget; to fill the rest would only take in short passages that are beside the point
_WHOLE = 1.5  # documents that pass a budget by no more than this factor are read whole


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
        """The claim's content words in the answer, without citation markers. Never empty."""
        every, kept = find_words(self.answer, self.statement.start, self.statement.end), set(self.terms)
        return [word for word in every if word.stem in kept] or list(every)

    @cached_property
    def terms(self) -> list[str]:
        """The distinct stems of the statement's content words. A short one has those of its place too."""
        if len(own := self._terms_of(self.statement.text)) >= _FEW_WORDS:
            return own
        return self._terms_of(
            " ".join([self.statement.text, *(self.statement.topics[-2:] or [self.question])])
        )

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
            "asked": index.share(asked) * (len(added) < _FEW_WORDS),  # a short answer says little on its own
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

    def likeliest(self, located: "Located") -> np.ndarray:
        """All passages, by how much they bear on the claim or on its place."""
        index, place = self.index, " ".join([*self.statement.topics[-2:], self.statement.before])
        worded = self.features["terms"] + index.share(self._terms_of(place or self.question)) / 2
        is_near = np.isin(index.records, index.records[located.chosen])
        scores = np.sqrt(located.chances) + self.attention.mean(0).max(0) + worded + 0.15 * is_near
        return np.argsort(-scores, kind="stable")

    def widened(self, located: "Located", budget: int) -> list[int]:
        """The chosen passages, then the rest of the first one's record, then others, up to so many words."""
        index, first = self.index, located.chosen[0]
        if index.lengths.sum() <= _WHOLE * budget:
            return list(range(len(index.passages)))
        distances = np.abs(np.arange(len(index.passages)) - first + 0.25)  # the one before comes first
        record = np.flatnonzero(index.records == index.records[first])
        taken, size = dict.fromkeys(located.chosen), int(index.lengths[located.chosen].sum())
        for candidates, limit in (
            (record[np.argsort(distances[record])], size + max(budget - size, budget // 3) * 2 // 3),
            (self.likeliest(located)[:budget], budget),
        ):
            for at in candidates.tolist():
                if size >= limit * _FULL:
                    break
                if at not in taken and size + index.lengths[at] <= limit / _FULL**2:
                    taken[at], size = None, size + index.lengths[at]
        return list(taken)

    def _terms_of(self, text: str) -> list[str]:
        stops = stop_words(self.language)
        stems = (word.stem for word in find_words(text) if word.text.casefold() not in stops)
        return list(dict.fromkeys(stems))


@dataclass(frozen=True)
class Located:
    """Where a claim's evidence is."""

    chances: np.ndarray  # [passages], summing to 1: that this is its main source
    chosen: list[int]  # the passages that account for it, best first
    gains: list[float]  # for each of those: how much of the claim it adds to those before it


def views_of(sample: Sample, inputs: ClaimInputs) -> list[ClaimView]:
    """A view of each claim, or none at all if the documents have no text."""
    claims, index = sample.statements, index_of(sample.documents)
    if not (claims and len(inputs.places) and index.passages):
        return []
    pooling = index.pooling(inputs.places)
    return [
        ClaimView(index, sample.question, sample.answer, statement, position, inputs, pooling)
        for position, statement in enumerate(claims)
    ]
