"""Reduce a recording to what the probes read: attention from phrases to sentences, and log-probabilities."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from headtrace.engine import Model, Recording, Run, head_logits
from headtrace.text.exchange import Exchange
from headtrace.text.phrases import Phrase
from headtrace.text.prompt import Prompt
from headtrace.text.prompt_format import asking_rows, document_span, idle_rows, title_span
from headtrace.text.words import Word, find_words

_LENS_ROWS = 64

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
class Evidence:
    asking: np.ndarray  # [asking views, heads, sentences]
    attention: np.ndarray  # [phrases, phrase views, heads, sentences]
    lens: np.ndarray  # [phrases, heads]: each head's direct share of the phrase's logits, per word
    # [words of the answer, 2, 3]: with and without the documents; the log-probability of the word's first
    # token, that of the whole word, and how far its tokens fall behind the model's own choices.
    words: np.ndarray
    idle: np.ndarray  # [heads, sentences]: attention just before the question

    def of_heads(self, heads: Sequence[int]) -> "Evidence":
        picked = list(heads)
        return Evidence(
            self.asking[:, picked],
            self.attention[:, :, picked],
            self.lens[:, picked],
            self.words,
            self.idle[picked],
        )


def gather_evidence(
    model: Model, exchange: Exchange, prompt: Prompt, answer: Prompt, run: Run, closed_book: Run
) -> Evidence:
    """`run` has recorded every row from the idle ones on; `closed_book` read the answer with no documents."""
    assert run.recording is not None
    pool = _Pool(exchange, prompt, answer, run.recording)
    attention = torch.zeros(len(exchange.phrases), len(PHRASE_VIEWS), *pool.asking.shape[1:])
    for index, phrase in enumerate(exchange.phrases):
        attention[index] = pool.phrase_views(phrase)
    lens = torch.zeros(len(exchange.phrases), len(run.recording.heads))
    if exchange.phrases:
        shares = _logit_shares(model, run.recording, len(prompt.ids) - 1, answer.ids)
        for index, phrase in enumerate(exchange.phrases):
            lens[index] = shares[:, [_word_tokens(answer, word)[0] for word in phrase.words]].mean(1)
    words = np.stack([_word_scores(answer, one) for one in (run, closed_book)], axis=1)
    return Evidence(pool.asking.numpy(), attention.numpy(), lens.numpy(), words, pool.idle.numpy())


def _logit_shares(model: Model, recording: Recording, first_row: int, ids: Sequence[int]) -> Tensor:
    """[heads, answer tokens], a block of rows at a time, since the lens holds [heads, rows, hidden]."""
    shares = []
    for start in range(0, len(ids), _LENS_ROWS):
        block = ids[start : start + _LENS_ROWS]
        shares.append(
            head_logits(model, recording, block, range(first_row + start, first_row + start + len(block)))
        )
    return torch.cat(shares, dim=1)


def _word_tokens(answer: Prompt, word: Word) -> range:
    tokens = answer.tokens(word.start, word.end)
    # A tokenizer may drop a character; the word then borrows its neighbour's token.
    start = min(tokens.start, len(answer.ids) - 1)
    return range(start, max(tokens.stop, start + 1))


def _word_scores(answer: Prompt, run: Run) -> np.ndarray:
    chosen = run.log_probs().numpy()
    logits = run.logits[:-1]
    behind = chosen - (logits.amax(-1) - logits.logsumexp(-1)).numpy()
    scores = []
    for word in find_words(answer.text):
        tokens = _word_tokens(answer, word)
        # Digits often follow a token that is only a space; choosing that space is choosing the number.
        before = answer.offsets[tokens.start - 1] if tokens.start else None
        first = tokens.start - bool(before and not answer.text[before[0] : before[1]].strip())
        whole = slice(first, tokens.stop)
        scores.append([chosen[first : tokens.start + 1].sum(), chosen[whole].sum(), behind[whole].sum()])
    return np.array(scores, dtype=np.float32).reshape(-1, 3)


class _Pool:
    """Sums attention over the tokens of each sentence's words."""

    def __init__(self, exchange: Exchange, prompt: Prompt, answer: Prompt, recording: Recording) -> None:
        self._answer, self._recording = answer, recording
        self._prompt_length = len(prompt.ids)
        self._sentences = len(exchange.sentences)
        # Punctuation and the very first token are left out: heads rest there when they have nothing to read.
        self._owner: dict[int, int] = {}  # token position -> sentence
        self._by_stem: dict[str, set[int]] = defaultdict(set)
        for index, sentence in enumerate(exchange.sentences):
            self._add(index, sentence.words, prompt, document_span(sentence.document))
        self._columns = self._select(set(self._owner))
        # A title counts only where a phrase repeats its words.
        for index, sentence in enumerate(exchange.sentences):
            self._add(index, sentence.title, prompt, title_span(sentence.document))
        question = asking_rows(prompt)
        self._ending = self._mean(range(question.stop - 1, self._prompt_length))
        self.asking = torch.stack(
            [self._sum(rows, self._columns) for rows in (self._mean(question), self._ending)]
        )
        idle = idle_rows(prompt)
        self.idle = self._sum(self._mean(idle), self._columns) if idle else torch.zeros_like(self.asking[0])

    def phrase_views(self, phrase: Phrase) -> Tensor:
        """[phrase views, heads, sentences]."""
        words = [_word_tokens(self._answer, word) for word in phrase.words]
        tokens = range(words[0].start, words[-1].stop)
        lead = self._predicting(range(tokens.start, tokens.start + 1))
        after = self._predicting(range(tokens.stop, tokens.stop + 1))
        claim = self._predicting(self._answer.tokens(*phrase.claim) or tokens)
        matches = [self._by_stem.get(word.stem, set()) for word in phrase.words]
        matched = self._select(set().union(*matches))
        copy = sum(
            self._sum(self._predicting(word), self._select(match))
            for word, match in zip(words, matches, strict=True)
        )
        return torch.stack(
            [
                *(self._sum(rows, self._columns) for rows in (lead, self._predicting(tokens), after, claim)),
                self._sum(lead, matched),
                torch.as_tensor(copy) / len(words),
                self._sum(after, matched),
                self._sum(self._ending, matched),
            ]
        )

    def _add(self, sentence: int, words: Sequence[Word], prompt: Prompt, span: str) -> None:
        for word in words:
            shift = prompt.spans[span][0]
            tokens = [token for token in prompt.tokens(shift + word.start, shift + word.end) if token]
            self._owner |= dict.fromkeys(tokens, sentence)
            self._by_stem[word.stem].update(tokens)

    def _mean(self, rows: range) -> Tensor:
        """[heads, tokens]: attention averaged over these absolute rows."""
        first = self._recording.rows.start
        return self._recording.patterns[:, rows.start - first : rows.stop - first].mean(1)

    def _predicting(self, tokens: range) -> Tensor:
        shift = self._prompt_length - 1
        return self._mean(range(tokens.start + shift, tokens.stop + shift))

    def _select(self, tokens: set[int]) -> tuple[Tensor, Tensor]:
        ordered = sorted(tokens)
        owners = [self._owner[token] for token in ordered]
        return torch.tensor(ordered, dtype=torch.long), torch.tensor(owners, dtype=torch.long)

    def _sum(self, attention: Tensor, columns: tuple[Tensor, Tensor]) -> Tensor:
        tokens, owners = columns
        return attention.new_zeros(len(attention), self._sentences).index_add_(
            1, owners, attention[:, tokens]
        )
