"""The numbers that speak for or against a claim: from its words, and from the entailment model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import regex

from headtrace.judge.checker import CONTRADICTED, ENTAILED, NEUTRAL
from headtrace.judge.numbers.arithmetic import Comparison, compare_quantities
from headtrace.judge.support.evidence import ClaimView, Located, pairs_of
from headtrace.judge.support.wording import for_stock_model, in_place, worded
from headtrace.text.vocabulary import YES_OR_NO
from headtrace.text.words import find_words, guess_language, stems_of

_NEGATION = regex.compile(
    r"(?i)\b(?:not?|never|none|nothing|neither|nor|cannot|without|nicht|kein\w*|nie|pas)\b|n['’]t\b"
)
_SHORT_ANSWER = 4  # words
_SUREST = 2e-3  # beyond this, an entailment model's confidence means no more


@dataclass(frozen=True)
class Case:
    """A claim with its evidence, ready to be judged."""

    view: ClaimView
    located: Located

    @cached_property
    def evidence(self) -> str:
        return worded(self.view.index, self.located.chosen)

    @cached_property
    def comparison(self) -> Comparison:
        return self._compared(self.evidence)

    def pair_on(self, passages: Sequence[int], is_tuned: bool) -> tuple[str, str]:
        """What a checker reads, with these passages as all the evidence."""
        comparison = self._compared(worded(self.view.index, passages))
        lead = (in_place if is_tuned else for_stock_model)(self.view.statement, self.view.question)
        return comparison.evidence, lead + comparison.claim

    def pair(self, budget: int) -> tuple[str, str]:
        """What our own checker reads, with about so many words of evidence."""
        return self.pair_on(self.view.widened(self.located, budget), is_tuned=True)

    @property
    def is_short_answer(self) -> bool:
        return not self.view.position and len(self.view.statement.text.split()) <= _SHORT_ANSWER

    @cached_property
    def is_translated(self) -> bool:
        """Whether the claim is in another language than its evidence, so that shared words say little."""
        view = self.view
        unspaced = [
            any(word.is_unspaced for word in find_words(text[:80]))
            for text in (self.evidence, view.statement.text)
        ]
        language = guess_language(view.index.documents[view.index.owners[self.located.chosen[0]]].text[:600])
        return (unspaced[0] != unspaced[1] or language != view.language) and self._in_documents.mean() < 0.6

    @cached_property
    def absent(self) -> np.ndarray:
        """[words]: whether the evidence lacks each of the claim's content words."""
        known = set(stems_of(self.evidence)) | self._stems_in(
            self.comparison.matched + self.comparison.derived
        )
        return np.array([word.stem not in known for word in self.view.words])

    @cached_property
    def wrong_numbers(self) -> np.ndarray:
        """[words]: whether each is part of a quantity that the evidence does not have, by value."""
        stems = self._stems_in(self.comparison.missing + self.comparison.clashing)
        return np.array([word.stem in stems for word in self.view.words])

    @cached_property
    def novel(self) -> np.ndarray:
        """[words]: whether each is in neither the documents nor the question."""
        asked = set(stems_of(self.view.question))
        return (
            self.absent & ~self._in_documents & np.array([word.stem not in asked for word in self.view.words])
        )

    def lexical_features(self) -> dict[str, float]:
        """What shared words and numbers say."""
        view, comparison, best = self.view, self.comparison, self.located.chosen[0]
        comparable = float(not self.is_translated)
        # A capital that opens a sentence marks no name, unless the sentence is a bare value.
        opening = -1 if self.is_short_answer else view.statement.start
        is_name = np.array(
            [
                word.text[0].isupper() and word.start > opening and word.form not in YES_OR_NO
                for word in view.words
            ]
        )
        pairs, quoted = pairs_of(stems_of(view.statement.text)), set(pairs_of(stems_of(self.evidence)))
        negations = [
            bool(_NEGATION.search(text)) for text in (view.statement.text, view.index.passages[best].text)
        ]
        matched = float(view.features["terms"][best])
        return {
            "novel": comparable * self.novel.mean(),
            "novel_count": comparable * np.log1p(self.novel.sum()),
            "novel_names": comparable * (view.language != "de") * min((self.novel & is_name).sum(), 2),
            "absent": comparable * self.absent.mean(),
            "absent_count": comparable * np.log1p(self.absent.sum()),
            "unquoted": comparable * sum(pair not in quoted for pair in pairs) / max(len(pairs), 1),
            "unmatched": comparable * (1 - matched),
            "translated": 1 - comparable,
            "opposed": matched * (negations[0] != negations[1]),
            "missing_number": float(bool(comparison.missing)),
            "clashing_number": float(bool(comparison.clashing)),
            "matched_number": float(bool(comparison.matched)),
            "derived_number": float(bool(comparison.derived)),
            "length": np.log(len(view.words)),
            "position": np.log1p(view.position),
            "short_answer": float(self.is_short_answer),
            "passages": np.log(len(self.located.chosen)),
            "fields": float(np.mean([view.index.passages[at].kind == "field" for at in self.located.chosen])),
        }

    def attention_features(self) -> dict[str, float]:
        """What the heads that point at evidence say. Every profile has those."""
        on_evidence = self.view.attention[:, :, self.located.chosen].sum(2)
        levels = np.log(on_evidence + 0.02)
        return {
            "attended": float(levels[1].mean()),
            "least_attended": float(levels[1].min()),
            "attended_after": float(levels[2].mean()),
            "located": float(self.located.chances.max()),
            # A short answer's words are often in the documents by chance, which only the origin probes see.
            "remembered": 0.0 if self.view.position else self.view.inputs.remembered,
        }

    def features_by_word(self) -> dict[str, np.ndarray]:
        """[words]: which of the claim's words stand out, if it is at fault."""
        comparable = float(not self.is_translated)
        attended = np.log(self.view.attention[1][:, self.located.chosen].sum(1) + 0.02)
        return {
            "word_absent": comparable * self.absent,
            "word_novel": comparable * self.novel,
            "word_number": 1.0 * self.wrong_numbers,
            "other_number": self.wrong_numbers.any() * (1.0 - self.wrong_numbers),
            "near_absent": comparable * smoothed(self.absent),
            "word_attended": attended - attended.mean(),
            "place": np.linspace(-0.5, 0.5, len(attended)),
        }

    @cached_property
    def _in_documents(self) -> np.ndarray:
        return self.view.index.holding([word.stem for word in self.view.words]).max(1) > 0

    def _compared(self, evidence: str) -> Comparison:
        texts = [self.view.question, *(document.text for document in self.view.index.documents)]
        return compare_quantities(self.view.statement.text, evidence, texts)

    def _stems_in(self, ranges: tuple[tuple[int, int], ...]) -> set[str]:
        return {stem for start, end in ranges for stem in stems_of(self.view.statement.text[start:end])}


def smoothed(values: np.ndarray) -> np.ndarray:
    """Each word's value averaged with those of two words on either side."""
    kernel = np.array([1.0, 2.0, 3.0, 2.0, 1.0])
    return (np.convolve(values, kernel) / np.convolve(np.ones(len(values)), kernel))[2:-2]


def probe_features(scores: np.ndarray) -> dict[str, float]:
    """What the claim probe says, from its scores of the claim's words."""
    return {
        "probe": float(scores[:, 0].mean()),
        "probe_words": float(scores[:, 1].mean()),
        "probe_worst": float(scores[:, 1].max()),
        "own_probe": float(scores[:, 2:].mean(0).sum()),
    }


def probe_features_by_word(scores: np.ndarray) -> dict[str, np.ndarray]:
    """[words]: the same for each word."""
    near = smoothed(scores[:, 1])
    return {"word_probe": scores[:, 1], "near_probe": near, "behind_peak": near - near.max()}


def entailment_features(probabilities: np.ndarray) -> dict[str, float]:
    """What the entailment model says, from its probabilities. To claim nothing is no fault."""
    entailed, neutral, contradicted, no_claim = probabilities
    logs = np.log(np.array([entailed + no_claim, neutral, contradicted]) + _SUREST)
    return {
        "checked": float(
            np.log(neutral + contradicted + _SUREST / 10) - np.log(entailed + no_claim + _SUREST / 10)
        ),
        "neutral": float(probabilities[NEUTRAL]),
        "contradicted": float(probabilities[CONTRADICTED]),
        "log_entailed": float(logs[ENTAILED]),
        "log_neutral": float(logs[NEUTRAL]),
        "log_contradicted": float(logs[CONTRADICTED]),
    }
