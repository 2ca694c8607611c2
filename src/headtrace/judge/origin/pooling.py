"""Reduce an observation to what the origin probes read: attention from phrases to sentences, and more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headtrace.judge.observation import Observation
from headtrace.judge.origin.word_index import word_index
from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import asking_rows, document_span, idle_rows, title_span
from headtrace.text.phrases import Phrase
from headtrace.text.sample import Sample
from headtrace.text.words import Word, find_words

# Attention on each sentence, from these rows:
ASKING_VIEWS = (
    "question",  # the question's tokens
    "ending",  # from the question's last token to the prompt's last
)
PHRASE_VIEWS = (
    "lead",  # the row that predicts the phrase's first token
    "phrase",  # the rows that predict its tokens
    "after",  # its last token, which has seen all of it
    "claim",  # the rows of its whole sentence
    # and on just those words of each sentence that the phrase repeats, from:
    "lead_match",
    "copy",  # for each word of the phrase, the rows that predict it
    "after_match",
    "ending_match",
)


@dataclass(frozen=True)
class PooledAttention:
    """It is small enough to keep for every head of a model, which calibration does."""

    asking: np.ndarray  # [asking views, heads, sentences]
    attention: np.ndarray  # [phrases, phrase views, heads, sentences]
    lens: np.ndarray  # [phrases, heads]: each head's direct share of the phrase's logits, per word
    # [words of the answer, 2, 3]: with and without the documents; the log-probability of the word's first
    # token, that of the whole word, and how far its tokens fall behind the model's own choices.
    words: np.ndarray
    idle: np.ndarray  # [heads, sentences]: attention just before the question

    def of_heads(self, heads: Sequence[int]) -> "PooledAttention":
        """The same for these heads only, given by index."""
        at = list(heads)
        asking, attention = self.asking[:, at], self.attention[:, :, at]
        return PooledAttention(asking, attention, self.lens[:, at], self.words, self.idle[at])


def pool_attention(sample: Sample, observation: Observation) -> PooledAttention:
    """Sum each head's attention by the sample's sentences, for each of its phrases."""
    pool, answer = _Pool(sample, observation), observation.answer
    attention, lens = (
        pool.phrase_views(sample.phrases),
        np.zeros((len(sample.phrases), len(pool.idle)), np.float32),
    )
    for index, phrase in enumerate(sample.phrases):
        first_tokens = [_word_tokens(answer, word)[0] for word in phrase.words]
        lens[index] = observation.logit_shares[:, first_tokens].mean(1)
    return PooledAttention(pool.asking, attention, lens, _word_scores(observation), pool.idle)


def _word_tokens(answer: Prompt, word: Word) -> range:
    tokens = answer.tokens(word.start, word.end)
    # A tokenizer may drop a character; the word then borrows its neighbour's token.
    start = min(tokens.start, len(answer.ids) - 1)
    return range(start, max(tokens.stop, start + 1))


def _word_scores(observation: Observation) -> np.ndarray:
    answer, chosen = observation.answer, observation.log_probs[..., 0].T
    behind = chosen - observation.log_probs[..., 1].T
    scores = []
    for word in find_words(answer.text):
        tokens = _word_tokens(answer, word)
        # Digits often follow a token that is only a space; choosing that space is choosing the number.
        before = answer.offsets[tokens.start - 1] if tokens.start else None
        first = tokens.start - bool(before and not answer.text[before[0] : before[1]].strip())
        whole = slice(first, tokens.stop)
        scores.append([chosen[first : tokens.start + 1].sum(0), chosen[whole].sum(0), behind[whole].sum(0)])
    return np.array(scores, dtype=np.float32).reshape(-1, 3, 2).swapaxes(1, 2)


class _Match(NamedTuple):
    """The mean attention from some rows on the tokens that repeat a phrase's words, to add to a view."""

    view: np.ndarray  # [heads, sentences]
    rows: slice
    tokens: np.ndarray
    weight: float


class _Pool:
    """Sums attention over the tokens of each sentence's words."""

    def __init__(self, sample: Sample, observation: Observation) -> None:
        self._observation, prompt = observation, observation.prompt
        self._words = words = word_index(sample.documents)
        # Punctuation and the very first token are left out: heads rest there when they have nothing to read.
        names = [name(at) for at in range(len(sample.documents)) for name in (document_span, title_span)]
        shifts = np.array([prompt.spans.get(name, (0, 0))[0] for name in names], int)
        shifts = shifts[2 * words.documents + words.is_title]
        firsts = np.searchsorted(prompt.offset_array[:, 1], shifts + words.starts, "right").clip(min=1)
        counts = (np.searchsorted(prompt.offset_array[:, 0], shifts + words.ends) - firsts).clip(min=0)
        self._word_of = np.repeat(np.arange(len(counts)), counts)  # for each token of each word
        self._tokens = np.arange(counts.sum()) + np.repeat(firsts - np.cumsum(counts) + counts, counts)
        self._stems = words.stems[self._word_of]
        self._owners = np.full(len(prompt.ids), -1)
        in_text = ~words.is_title[self._word_of]
        self._owners[self._tokens[in_text]] = words.sentences[self._word_of[in_text]]
        self._sums = observation.summed(self._owners, len(sample.sentences))
        # A title counts only where a phrase repeats its words.
        self._owners[self._tokens[~in_text]] = words.sentences[self._word_of[~in_text]]
        question, idle = asking_rows(prompt), idle_rows(prompt)
        self._ending = observation.rows(range(question.stop - 1, len(prompt.ids)))
        self.asking = np.stack(
            [self._sums[:, rows].mean(1) for rows in (observation.rows(question), self._ending)]
        )
        self.idle = self._sums[:, observation.rows(idle)].sum(1) / max(len(idle), 1)

    def phrase_views(self, phrases: Sequence[Phrase]) -> np.ndarray:
        """[phrases, phrase views, heads, sentences]."""
        answer, predicting = self._observation.answer, self._observation.rows_predicting
        views = np.zeros((len(phrases), len(PHRASE_VIEWS), *self.idle.shape), np.float32)
        matches: list[_Match] = []
        for phrase, own in zip(phrases, views, strict=True):
            words = [_word_tokens(answer, word) for word in phrase.words]
            tokens = range(words[0].start, words[-1].stop)
            lead, after = (predicting(range(at, at + 1)) for at in (tokens.start, tokens.stop))
            claim = predicting(answer.tokens(*phrase.claim) or tokens)
            own[:4] = [self._sums[:, rows].mean(1) for rows in (lead, predicting(tokens), after, claim)]
            repeated = [
                self._tokens[self._stems == self._words.number_of(word.stem)] for word in phrase.words
            ]
            matched = np.unique(np.concatenate(repeated))
            matches += [
                _Match(own[at], rows, matched, 1) for at, rows in ((4, lead), (6, after), (7, self._ending))
            ]
            matches += [
                _Match(own[5], predicting(word), np.unique(found), 1 / len(words))
                for word, found in zip(words, repeated, strict=True)
            ]
        self._add([match for match in matches if len(match.tokens)])
        return views

    def _add(self, matches: Sequence[_Match]) -> None:
        """All are fetched at once, since each fetch from a device waits for it."""
        if not matches:
            return
        grids = [np.meshgrid(np.r_[match.rows], match.tokens, indexing="ij") for match in matches]
        picked = self._observation.picked(*np.concatenate([np.reshape(grid, (2, -1)) for grid in grids], 1))
        ends = np.cumsum([grid[0].size for grid in grids])
        for match, own in zip(matches, np.split(picked, ends[:-1], 1), strict=True):
            mean = own.reshape(len(own), -1, len(match.tokens)).mean(1)
            np.add.at(match.view.T, self._owners[match.tokens], match.weight * mean.T)
