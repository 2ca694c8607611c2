"""The trust dial: where a draft took a span from the wrong side, put in the other side's and write on.

No head is edited while an answer is judged, so verdicts on a steered answer are those of `trace`.
"""

import math
import re
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from headtrace.answering.grounding import is_name_or_number, key_spans
from headtrace.answering.turn import Draft, Turn
from headtrace.engine import Head
from headtrace.engine.edits import Stress
from headtrace.errors import InputError
from headtrace.mapping.features import ReadingFeatures
from headtrace.mapping.pointing import attention_on, candidates
from headtrace.mapping.profile import Dial
from headtrace.results import Span
from headtrace.text.vocabulary import NEGATIONS, YES_OR_NO
from headtrace.text.words import contains_words, find_words

Trust = Literal["context", "memory"]
_UNSTRESSED = 0.01
_PLAIN_WORDS = 0.15  # how much less a plain word counts as the stand-in for a name or a number


def check_trust(trust: object, strength: object) -> None:
    if trust is not None and trust not in get_args(Trust):
        raise InputError(f'trust is {trust!r}. Give "context" or "memory", or leave it out.')
    if not isinstance(strength, int | float) or not (math.isfinite(strength) and strength >= 0):
        raise InputError(
            f"strength is {strength!r}. Give a number: 0 is off, 1 is calibrated, more steers harder."
        )
    if trust is None and strength != 1:
        raise InputError('strength does nothing without trust. Add trust="context" or trust="memory".')


def steer(turn: Turn, draft: Draft, dial: Dial, trust: Trust, strength: float) -> Draft:
    """The draft itself, if nothing in it needs to change."""
    if not strength or not draft.reading.exchange.sentences:
        return draft
    rewriter = _Rewriter(turn, dial, strength)
    rewrite = rewriter.from_documents if trust == "context" else rewriter.from_memory
    settled = 0  # characters of the answer
    while span := next((one for one in key_spans(draft.result) if one.start >= settled), None):
        draft, settled = rewrite(draft, span) or (draft, span.end)
    return draft


@dataclass(frozen=True)
class _Rewriter:
    """Each method gives a new draft and where its new words end, or None to leave the span alone."""

    turn: Turn
    dial: Dial
    strength: float

    def from_documents(self, draft: Draft, span: Span) -> tuple[Draft, int] | None:
        if span.source != "memory" or self._conflict(draft, span) < self._bar(self.dial.conflict_from):
            return None
        pointed = self._pointed_at(draft, span)
        if pointed is None or contains_words(pointed, span.text):
            return None
        # Past the main answer, plain words in place of a name would only garble an aside.
        if span is not key_spans(draft.result)[0] and not is_name_or_number(pointed):
            return None
        end, mark = span.start + len(pointed), draft.answer.text[span.end : span.end + 1]
        bar = self._bar(self.turn.profile.summary.thresholds.memory_below)
        for text in (pointed, pointed + mark):
            new = self.turn.rewritten(self.turn.followed_by(draft, _cut(draft, span), span.start, text))
            covering = (
                [one for one in new.result.spans if one.start < end and span.start < one.end] if new else []
            )
            # Heads always look somewhere. Keep their phrase only if the verdict agrees that it answers.
            if new and any(one.p_context >= bar for one in covering):
                return new, end
            # The model may have lengthened it from memory, as in "Rhine River": close it as the draft did.
            if not mark.strip() or all(one.end <= end for one in covering):
                break
        return None

    def from_memory(self, draft: Draft, span: Span) -> tuple[Draft, int] | None:
        cut, bar = _cut(draft, span), self._bar(self.dial.confidence_from)
        tokens = slice(cut, draft.answer.tokens(span.start, span.end).stop)
        confidence, preferred = draft.closed_book_logits[tokens].softmax(-1).max(-1)
        # The pass without documents has run already, and mostly shows that memory agrees or has no view.
        agrees = tuple(preferred.tolist()) == draft.answer.ids[tokens]
        if span.source == "memory" or agrees or (cut and confidence[0] < bar):
            return None
        recalled = self.turn.recall(draft.answer.ids[:cut], bar)
        if recalled is None or not _can_replace(recalled.text, span, draft):
            return None
        new = self.turn.rewritten(recalled.answer)
        return (new, max(new.answer.offsets[len(recalled.answer) - 1][1], span.start + 1)) if new else None

    def _bar(self, calibrated: float) -> float:
        return calibrated**self.strength

    def _conflict(self, draft: Draft, span: Span) -> float:
        """The probability that some sentence answers otherwise."""
        features, phrases = ReadingFeatures(draft.reading), draft.reading.exchange.phrases
        inside = [at for at, phrase in enumerate(phrases) if span.start <= phrase.start < span.end]
        return max(self.turn.profile.judge.phrase(features, at).conflict.max() for at in inside)

    def _pointed_at(self, draft: Draft, span: Span) -> str | None:
        """The phrase that the dial's heads looked at while the model began the span."""
        prompt, recording = self.turn.prompt, draft.recording
        found = candidates(draft.reading.exchange, prompt, draft.answer.text[: span.start])
        if not found:
            return None
        row = len(prompt.ids) - 1 + draft.answer.tokens(span.start, span.end).start - recording.rows.start
        heads = [recording.heads.index(Head.parse(name)) for name in self.dial.heads]
        attention = attention_on(found, recording.patterns[heads, row]).mean(0)
        for edit in self.turn.edits:
            if isinstance(edit, Stress):  # what focus has set aside must not come back this way
                attention *= [max(float(edit.shares[one.tokens.start]), _UNSTRESSED) for one in found]
        if is_name_or_number(span.text):
            attention *= [1 if is_name_or_number(one.text) else _PLAIN_WORDS for one in found]
        return found[int(np.argmax(attention))].text


def _can_replace(recalled: str, span: Span, draft: Draft) -> bool:
    """Whether it is another answer of the same sort, and not a repeat, a refusal or a yes or no."""
    if contains_words(draft.answer.text[: span.end], recalled) or contains_words(recalled, span.text):
        return False
    forms = {word.form for word in find_words(f"{recalled} {span.text}")}
    if forms & (NEGATIONS | YES_OR_NO) or re.search(r"n['’]t\b", recalled):
        return False
    return is_name_or_number(recalled) or not is_name_or_number(span.text)


def _cut(draft: Draft, span: Span) -> int:
    """How many of the draft's tokens to keep. Digits follow a token that is only a space: drop that too."""
    answer = draft.answer
    cut = answer.tokens(span.start, span.end).start
    while cut and not answer.text[slice(*answer.offsets[cut - 1])].strip():
        cut -= 1
    return cut
