"""What the model would say next with no documents, and how sure it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headtrace.backends.protocols import Continuation
from headtrace.backends.session import Session
from headtrace.prompts.prompt import Prompt, decode
from headtrace.text.phrases import Phrase, find_phrases

_MOST_TOKENS = 32
_LOOK_PAST = 8  # characters that must follow a phrase before it is surely over, as in "Bank of the"


@dataclass(frozen=True)
class Recall:
    """A phrase that the model gives from memory."""

    answer: tuple[int, ...]  # the whole answer so far, up to the end of the phrase
    text: str  # the phrase
    confidence: float


def recall(session: Session, said: tuple[int, ...], least: float) -> Recall | None:
    """The phrase with which the model goes on from `said` without documents, if it is `least` sure."""
    backend, has_moved_on = session.backend, session.backend.stop_rule(said)
    so_far = backend.model.tokenizer, session.request.question, said
    budget, is_hopeless = min(_MOST_TOKENS, session.request.max_new_tokens - len(said)), False

    def stop(tokens: Sequence[int], joint: float) -> bool:
        nonlocal is_hopeless
        # A stop rule rejects the newest token, so ask about the ones before it.
        if _has_recalled(*so_far, tokens[:-1]) or (has_moved_on and has_moved_on(tokens)):
            return True
        is_hopeless = joint < least and _counts_newest(*so_far, tokens)
        return is_hopeless

    run = session.from_memory(said, budget, stop)
    found = None if is_hopeless else recall_in(*so_far, run, budget)
    return found if found and found.confidence >= least else None


def _next_phrase(question: str, answer: Prompt, said: int) -> Phrase | None:
    phrases = find_phrases(question, answer.text, new_only=True)
    return next((phrase for phrase in phrases if answer.tokens(phrase.start, phrase.end).start >= said), None)


def _has_recalled(tokenizer: Any, question: str, said: Sequence[int], more: Sequence[int]) -> bool:
    """Whether the tokens that follow `said` hold a whole phrase."""
    answer = Prompt.from_ids(tokenizer, [*said, *more])
    phrase = _next_phrase(question, answer, len(said))
    return phrase is not None and len(answer.text) >= phrase.end + _LOOK_PAST


def _counts_newest(tokenizer: Any, question: str, said: Sequence[int], more: Sequence[int]) -> bool:
    """Whether all of `more` will count in the confidence, whatever follows. Then it can only fall."""
    answer = Prompt.from_ids(tokenizer, [*said, *more[:-1]])
    phrase = _next_phrase(question, answer, len(said))
    is_mid_word = decode(tokenizer, [*said, *more])[len(answer.text) :].isalnum()
    return bool(said) and (phrase is None or (phrase.end == len(answer.text) and is_mid_word))


def recall_in(
    tokenizer: Any, question: str, said: Sequence[int], run: Continuation, budget: int
) -> Recall | None:
    """The first phrase of `run`, which went on from the answer's tokens `said` for at most `budget` more."""
    answer = Prompt.from_ids(tokenizer, [*said, *run.ids])
    phrase = _next_phrase(question, answer, len(said))
    if phrase is None or (len(run.ids) == budget and phrase.end == len(answer.text)):
        return None
    tokens = answer.tokens(phrase.start, phrase.end)
    # At the start of an answer the model first restates the question, and doubt about that is no ignorance.
    first = len(said) if said else tokens.start
    confidence = np.exp(run.log_probs[first - len(said) : tokens.stop - len(said)].sum())
    return Recall(answer.ids[: tokens.stop], answer.text[phrase.start : phrase.end], float(confidence))
