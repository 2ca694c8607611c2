"""What the words alone say: how far each sentence shares a phrase, its claim or the question."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from headtrace.judge.origin.word_index import word_index
from headtrace.text.phrases import Phrase
from headtrace.text.postings import Postings, incidence, rarities
from headtrace.text.sample import Sample
from headtrace.text.vocabulary import NEGATIONS
from headtrace.text.words import Word, find_words, guess_language, is_unspaced, stop_words

_NEAR = 8  # words on either side of a match
_LEAD_IN = 4  # words
_LONGEST_RUN = 12  # words; a longer quotation is no more telling


class Overlap:
    """Each method gives one value per sentence."""

    def __init__(self, sample: Sample) -> None:
        self._sentences = sample.sentences
        self._owners = np.array([sentence.document for sentence in self._sentences], dtype=int)
        self._stops = stop_words(guess_language(f"{sample.question} {sample.answer}"))
        self._document_count = len(sample.documents)
        self._titles: Postings = defaultdict(list)  # term -> documents whose title has it
        for at, document in enumerate(sample.documents):
            for term in self._terms(find_words(document.title or "")):
                self._titles[term].append(at)
        self._titled = {at: sentence.title for at, sentence in enumerate(self._sentences) if sentence.title}
        self._postings = dict(word_index(sample.documents).postings)  # term -> the sentences that have it
        self._numbers = [term for term in self._postings if term.isdigit()]
        pairs: Postings = defaultdict(list)
        unspaced = {at for stem, held in self._postings.items() if is_unspaced(stem) for at in held}
        for index in sorted(unspaced):
            words = self._sentences[index].words
            for term in set(self._terms(words)) - {word.stem for word in words}:
                pairs[term].append(index)
        self._postings |= pairs
        self.answer_words = find_words(sample.answer)
        self._asks_negation = any(map(_negates, find_words(sample.question)))
        self.question = self._terms(find_words(sample.question))

    def claim(self, phrase: Phrase) -> list[str]:
        """What is said about the phrase: the rest of its sentence or, if it stands alone, the question."""
        start, end = phrase.claim
        around = self._between(start, phrase.start) + self._between(phrase.end, end)
        return self._terms(around) or self.question

    def share(self, terms: Sequence[str], reach: str = "sentence") -> np.ndarray:
        """The share of `terms` in the sentence, in it and the one before, or in its whole document."""
        return self._weights(terms) @ self._has(terms, reach)

    def words(self, phrase: Phrase) -> np.ndarray:
        """The share of the phrase's words in the sentence."""
        has = self._has([word.stem for word in phrase.words])
        for index, title in self._titled.items():
            has[:, index] |= [any(word.stem == other.stem for other in title) for word in phrase.words]
        return has.mean(0)

    def opposed(self, phrase: Phrase) -> np.ndarray:
        """Whether just one of the two negates the phrase's words, as "not safe" against "is safe"."""
        opposed = np.zeros(len(self._sentences))
        if any(map(_negates, phrase.words)):
            return np.array([not any(map(_negates, sentence.words)) for sentence in self._sentences], float)
        if self._asks_negation or any(map(_negates, self._between(*phrase.claim))):
            return opposed
        for index in self._postings.get(phrase.words[0].stem, ()):
            words = self._sentences[index].words
            places = [at for at, word in enumerate(words) if word.stem == phrase.words[0].stem]
            opposed[index] = all(_ends_in_negation(words[max(0, at - 2) : at]) for at in places)
        return opposed

    def lacks_number(self, phrase: Phrase) -> np.ndarray:
        """Whether the sentence lacks one of the phrase's numbers, as when only the day of a date is wrong."""
        numbers = [word.stem for word in phrase.words if word.is_number]
        return (~self._has(numbers)).any(0).astype(float)

    def lacks_name(self, phrase: Phrase) -> np.ndarray:
        """Whether the sentence's whole document lacks one of the phrase's capitalised words."""
        names = [word.stem for word in phrase.words if word.text[0].isupper()]
        return (~self._has(names, "document")).any(0).astype(float)

    def exact(self, phrase: Phrase) -> np.ndarray:
        """Whether the sentence has the phrase word for word."""
        wanted = _spaced(self._between(phrase.start, phrase.end))
        exact = np.zeros(len(self._sentences))
        for index in self._postings.get(phrase.words[0].stem, ()):
            exact[index] = wanted in _spaced(self._sentences[index].words)
        for index, title in self._titled.items():
            exact[index] = exact[index] or wanted in _spaced(title)
        return exact

    def quoted(self, phrase: Phrase) -> np.ndarray:
        """How many of the answer's words around the phrase also stand around it in the sentence, 0 to 1."""
        first = self.answer_words.index(phrase.words[0])
        own = len(self._between(phrase.start, phrase.end))
        quoted = np.zeros(len(self._sentences))
        for index in self._postings.get(phrase.words[0].stem, ()):
            words = self._sentences[index].words
            for at in (at for at, word in enumerate(words) if word.stem == phrase.words[0].stem):
                after = _common(self.answer_words[first : first + own + _LONGEST_RUN], words[at:])
                before = _common(self.answer_words[:first][::-1], words[:at][::-1])
                quoted[index] = max(quoted[index], min(before + after - own, _LONGEST_RUN))
        return np.log1p(quoted) / np.log1p(_LONGEST_RUN)

    def lead_in(self, phrase: Phrase) -> np.ndarray:
        """How many of the words that lead up to the phrase stand in a row in the sentence, 0 to 1."""
        before = self._between(phrase.claim[0], phrase.start)[::-1]
        runs = np.zeros(len(self._sentences))
        # A run of one word counts for nothing.
        for index in np.flatnonzero(self._has([word.stem for word in before[:2]]).sum(0) == 2):
            words = self._sentences[index].words[::-1]
            places = (at for at, word in enumerate(words) if word.form == before[0].form)
            runs[index] = max((_common(before, words[at : at + _LEAD_IN]) for at in places), default=0)
        return np.maximum(runs - 1, 0) / (_LEAD_IN - 1)

    def like_number(self, phrase: Phrase) -> np.ndarray:
        """Whether the sentence has another number as long as one of the phrase's."""
        own = {word.form for word in phrase.words if word.is_number}
        lengths = set(map(len, own))
        return (
            self._has([term for term in self._numbers if len(term) in lengths and term not in own])
            .any(0)
            .astype(float)
        )

    def near(self, phrase: Phrase, terms: Sequence[str]) -> np.ndarray:
        """The share of `terms` close to where the sentence has the phrase's words."""
        stems, weights = {word.stem for word in phrase.words}, self._weights(terms)
        near = np.zeros(len(self._sentences))
        for index in {index for stem in stems for index in self._postings.get(stem, ())}:
            words = self._sentences[index].words
            places = [at for at, word in enumerate(words) if word.stem in stems]
            windows = [words[max(0, at - _NEAR) : at + _NEAR + 1] for at in places]
            close = {term for window in windows for term in self._terms(window)}
            near[index] = weights @ [term in close for term in terms]
        return near

    def _between(self, start: int, end: int) -> list[Word]:
        return [word for word in self.answer_words if start <= word.start < end]

    def _terms(self, words: Sequence[Word]) -> list[str]:
        """Distinct stems of content words; in unspaced scripts, pairs of characters."""
        terms = []
        for word, following in zip(words, [*words[1:], None], strict=False):
            if word.text.casefold() in self._stops:
                continue
            if not word.is_unspaced:
                terms.append(word.stem)
            elif following and following.start == word.end and following.text not in self._stops:
                terms.append(word.stem + following.stem)
        return list(dict.fromkeys(terms))

    def _has(self, terms: Sequence[str], reach: str = "sentence") -> np.ndarray:
        has = incidence([self._postings.get(term, ()) for term in terms], len(self._sentences))
        if reach == "previous":
            has[:, 1:] |= has[:, :-1] & (self._owners[1:] == self._owners[:-1])
        if reach == "document":
            by_document = incidence([self._titles.get(term, ()) for term in terms], self._document_count)
            rows, sentences = np.nonzero(has)
            by_document[rows, self._owners[sentences]] = True
            return by_document[:, self._owners]
        return has

    def _weights(self, terms: Sequence[str]) -> np.ndarray:
        return rarities([self._postings.get(term, ()) for term in terms])


def _negates(word: Word) -> bool:
    return word.text == "t" or (word.form in NEGATIONS and word.text != "No")  # "isn't", but not "No. 5"


def _ends_in_negation(words: Sequence[Word]) -> bool:
    """As "not" and "not in" do, and "not until" does not."""
    if words and words[-1].form in ("a", "an", "the", "in", "on", "at", "by", "be"):
        words = words[:-1]
    return bool(words) and _negates(words[-1])


def _spaced(words: Iterable[Word]) -> str:
    return f" {' '.join(word.form for word in words)} "


def _common(first: Sequence[Word], second: Sequence[Word]) -> int:
    pairs = zip(first, second, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a.form != b.form), min(len(first), len(second)))
