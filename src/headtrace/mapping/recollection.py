"""What the model would say next with no documents, and how sure it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headtrace.engine import Run
from headtrace.text.phrases import Phrase, find_phrases
from headtrace.text.prompt import Prompt, decode

_LOOK_PAST = 8  # characters that must follow a phrase before it is surely over, as in "Bank of the"


@dataclass(frozen=True)
class Recollection:
    answer: tuple[int, ...]  # the whole answer so far, up to the end of the phrase
    text: str  # the phrase
    confidence: float


def _next_phrase(question: str, answer: Prompt, said: int) -> Phrase | None:
    phrases = find_phrases(question, answer.text, new_only=True)
    return next((one for one in phrases if answer.tokens(one.start, one.end).start >= said), None)


def has_recalled(tokenizer: Any, question: str, said: Sequence[int], more: Sequence[int]) -> bool:
    """Whether the tokens that follow `said` hold a whole phrase."""
    answer = Prompt.from_ids(tokenizer, [*said, *more])
    phrase = _next_phrase(question, answer, len(said))
    return phrase is not None and len(answer.text) >= phrase.end + _LOOK_PAST


def counts_newest(tokenizer: Any, question: str, said: Sequence[int], more: Sequence[int]) -> bool:
    """Whether all of `more` will count in the confidence, whatever follows. Then it can only fall."""
    answer = Prompt.from_ids(tokenizer, [*said, *more[:-1]])
    phrase = _next_phrase(question, answer, len(said))
    is_mid_word = decode(tokenizer, [*said, *more])[len(answer.text) :].isalnum()
    return bool(said) and (phrase is None or (phrase.end == len(answer.text) and is_mid_word))


def recollection(
    tokenizer: Any, question: str, said: Sequence[int], run: Run, budget: int
) -> Recollection | None:
    """The first phrase of `run`, which went on from the answer's tokens `said` for at most `budget` more."""
    answer = Prompt.from_ids(tokenizer, [*said, *run.answer])
    phrase = _next_phrase(question, answer, len(said))
    if phrase is None or (len(run.answer) == budget and phrase.end == len(answer.text)):
        return None
    tokens = answer.tokens(phrase.start, phrase.end)
    # At the start of an answer the model first restates the question, and doubt about that is no ignorance.
    first = len(said) if said else tokens.start
    confidence = run.log_probs()[first - len(said) : tokens.stop - len(said)].sum().exp()
    return Recollection(answer.ids[: tokens.stop], answer.text[phrase.start : phrase.end], float(confidence))
