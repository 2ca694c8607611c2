"""What every engine checks before it decodes, and what it notes while it does."""

import math
from typing import NamedTuple, Protocol

from headtrace.errors import InputError, PromptTooLongError

FEWER_DOCUMENTS = "Read only the best passages with top_k (--top-k), or give fewer or shorter documents"


class Chosen(NamedTuple):
    """A generated token. Log-probabilities are the model's own, before temperature and penalties."""

    token: int
    log_prob: float
    likeliest: list[tuple[int, float]]


class _Windowed(Protocol):
    name: str
    window: int | None


def check_sampling(temperature: float, top_p: float) -> None:
    """Refuse settings that describe no distribution."""
    if not (math.isfinite(temperature) and temperature >= 0):
        raise InputError(f"temperature is {temperature}. Give 0 for greedy decoding, or a positive number.")
    if not 0 < top_p <= 1:
        raise InputError(f"top_p is {top_p}. Give a number above 0 and at most 1.")


def check_context_length(model: _Windowed, prompt: int, max_new_tokens: int) -> None:
    """Refuse a limit on new tokens that is no count, or that the window cannot hold."""
    if isinstance(max_new_tokens, bool) or not isinstance(max_new_tokens, int) or max_new_tokens < 1:
        raise InputError(f"max_new_tokens is {max_new_tokens!r}. Give a whole number, 1 or more.")
    check_fit(model, prompt, max_new_tokens)


def check_fit(model: _Windowed, prompt: int, answer: int) -> None:
    """Refuse a prompt and an answer of these lengths if they pass the window."""
    if model.window is not None and prompt + answer > model.window:
        fix = FEWER_DOCUMENTS + (", or a shorter answer" if prompt < model.window else "")
        raise PromptTooLongError(
            f"The prompt has {prompt} tokens and the answer takes up to {answer}: {prompt + answer} in "
            f"all, but the window of {model.name} holds {model.window}. {fix}."
        )
