"""The trust dial: where a draft took a span from the wrong side, put in the other side's and write on.

No head is edited while an answer is judged, so verdicts on a steered answer are those of `trace`.
"""

import logging
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headtrace.answering.grounding import key_spans
from headtrace.backends.recall import recall
from headtrace.backends.session import Session
from headtrace.heads import as_heads
from headtrace.judge.judging import Judge
from headtrace.judge.observation import Observation
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pointing import attention_on, candidates
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.origin.probes import MEMORY_BELOW
from headtrace.profiles.profile import Dial
from headtrace.prompts.prompt import Prompt
from headtrace.results import Span
from headtrace.text.phrases import is_name_or_number
from headtrace.text.vocabulary import NEGATIONS, YES_OR_NO
from headtrace.text.words import contains_words, find_words

_log = logging.getLogger("headtrace")
_UNSTRESSED = 0.01
_PLAIN_WORDS = 0.15  # how much less a plain word counts as the stand-in for a name or a number


class Draft(NamedTuple):
    """An answer that has been written and observed. The dial may try several."""

    observation: Observation
    is_cut_short: bool  # by the limit on new tokens

    @property
    def answer(self) -> Prompt:
        """Its text and tokens."""
        return self.observation.answer


@dataclass(frozen=True)
class _Traced:
    """A draft whose origins are known."""

    draft: Draft
    features: OriginFeatures
    spans: list[Span]

    @property
    def answer(self) -> Prompt:
        return self.draft.answer

    @property
    def observation(self) -> Observation:
        return self.draft.observation


def steer(session: Session, judge: Judge, dial: Dial, first: Draft) -> Draft:
    """The draft itself, if nothing in it needs to change."""
    if not session.request.is_steered or not session.sample("").sentences:
        return first
    rewriter = _Rewriter(session, judge, dial)
    rewrite = rewriter.from_documents if session.request.trust == "context" else rewriter.from_memory
    traced, settled = rewriter.traced(first), 0  # characters of the answer
    while span := next((span for span in key_spans(traced.spans) if span.start >= settled), None):
        traced, settled = rewrite(traced, span) or (traced, span.end)
    return traced.draft


@dataclass(frozen=True)
class _Rewriter:
    """Each method gives a new draft and where its new words end, or None to leave the span alone."""

    session: Session
    judge: Judge
    dial: Dial

    def traced(self, draft: Draft) -> _Traced:
        sample = self.session.sample(draft.answer.text)
        features = OriginFeatures(sample, pool_attention(sample, draft.observation))
        return _Traced(draft, features, self.judge.origins(features).spans)

    def from_documents(self, draft: _Traced, span: Span) -> tuple[_Traced, int] | None:
        if span.source != "memory" or self._conflict(draft, span) < self._bar(self.dial.conflict_from):
            return None
        pointed = self._pointed_at(draft, span)
        if pointed is None or contains_words(pointed, span.text):
            return None
        # Past the main answer, plain words in place of a name would only garble an aside.
        if span is not key_spans(draft.spans)[0] and not is_name_or_number(pointed):
            return None
        end, mark = span.start + len(pointed), draft.answer.text[span.end : span.end + 1]
        bar = self._bar(MEMORY_BELOW)
        for text in (pointed, pointed + mark):
            new = self._rewritten(self._in_place_of(draft, span, text))
            spans = new.spans if new else []
            covering = [other for other in spans if other.start < end and span.start < other.end]
            # Heads always look somewhere. Keep their phrase only if the verdict agrees that it answers.
            if new and any(other.p_context >= bar for other in covering):
                return new, end
            # The model may have lengthened it from memory, as in "Rhine River": close it as the draft did.
            if not mark.strip() or all(other.end <= end for other in covering):
                break
        return None

    def from_memory(self, draft: _Traced, span: Span) -> tuple[_Traced, int] | None:
        cut, bar = _cut(draft, span), self._bar(self.dial.confidence_from)
        tokens = slice(cut, draft.answer.tokens(span.start, span.end).stop)
        confidence = np.exp(draft.observation.log_probs[1, tokens, 1])
        # The pass without documents has run already, and mostly shows that memory agrees or has no view.
        agrees = tuple(draft.observation.closed_book_choices[tokens].tolist()) == draft.answer.ids[tokens]
        if span.source == "memory" or agrees or (cut and confidence[0] < bar):
            return None
        recalled = recall(self.session, draft.answer.ids[:cut], bar)
        if recalled is None or not _can_replace(recalled.text, span, draft):
            return None
        new = self._rewritten(recalled.answer)
        return (new, max(new.answer.offsets[len(recalled.answer) - 1][1], span.start + 1)) if new else None

    def _rewritten(self, start: tuple[int, ...]) -> _Traced | None:
        """The answer that begins with these tokens, or None if they are already more than is allowed."""
        if len(start) > (limit := self.session.request.max_new_tokens):
            _log.warning("Steering needs more than %d new tokens. Raise the limit.", limit)
            return None
        generation = self.session.generation(start)
        *_, whole = generation.write()
        return self.traced(Draft(generation.observe(whole.text.strip()), whole.is_cut_short))

    def _in_place_of(self, draft: _Traced, span: Span, text: str) -> tuple[int, ...]:
        """The tokens of the draft up to the span, and then of `text`."""
        answer, cut = draft.answer, _cut(draft, span)
        kept = answer.text[: min(span.start, answer.offsets[cut - 1][1])] if cut else ""
        before = Prompt(kept, answer.ids[:cut], answer.offsets[:cut])
        return self.session.extended(before, answer.text[len(kept) : span.start] + text).ids

    def _bar(self, calibrated: float) -> float:
        return calibrated**self.session.request.strength

    def _conflict(self, draft: _Traced, span: Span) -> float:
        """The probability that some sentence answers otherwise."""
        features, phrases = draft.features, draft.features.sample.phrases
        inside = [at for at, phrase in enumerate(phrases) if span.start <= phrase.start < span.end]
        return max(self.judge.origin_probes.phrase(features, at).conflict.max() for at in inside)

    def _pointed_at(self, draft: _Traced, span: Span) -> str | None:
        """The phrase that the dial's heads looked at while the model began the span."""
        found = candidates(draft.features.sample, self.session.prompt, draft.answer.text[: span.start])
        if not found:
            return None
        first = draft.answer.tokens(span.start, span.end).start
        heads = list(map(self.session.backend.heads.index, as_heads(self.dial.heads)))
        attention = attention_on(found, draft.observation.predicting(range(first, first + 1))[heads]).mean(0)
        # What focus has set aside must not come back this way.
        attention *= [max(self.session.stress_on(phrase.tokens.start), _UNSTRESSED) for phrase in found]
        if is_name_or_number(span.text):
            attention *= [1 if is_name_or_number(phrase.text) else _PLAIN_WORDS for phrase in found]
        return found[int(np.argmax(attention))].text


def _can_replace(recalled: str, span: Span, draft: _Traced) -> bool:
    """Whether it is another answer of the same sort, and not a repeat, a refusal or a yes or no."""
    if contains_words(draft.answer.text[: span.end], recalled) or contains_words(recalled, span.text):
        return False
    forms = {word.form for word in find_words(f"{recalled} {span.text}")}
    if forms & (NEGATIONS | YES_OR_NO) or re.search(r"n['’]t\b", recalled):
        return False
    return is_name_or_number(recalled) or not is_name_or_number(span.text)


def _cut(draft: _Traced, span: Span) -> int:
    """How many of the draft's tokens to keep. Digits follow a token that is only a space: drop that too."""
    answer = draft.answer
    cut = answer.tokens(span.start, span.end).start
    while cut and not answer.text[slice(*answer.offsets[cut - 1])].strip():
        cut -= 1
    return cut
