"""What a caller asks for, in the one shape that the library, the server and the audit share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from headtrace.errors import InputError
from headtrace.text.documents import Document, DocumentLike, as_documents, check_text
from headtrace.text.stress import Focus, Stressed, stressed_by_user

Trust = Literal["context", "memory"]
TopK = int | Literal["auto"] | None
# What only a generator can do, each with the value that asks for nothing.
GENERATION_CONTROLS: dict[str, Any] = {
    "trust": None,
    "focus": (),
    "temperature": 0,
    "top_p": 1,
    "seed": None,
    "stop": (),
}
GENERATION_CONTROLS |= {"frequency_penalty": 0, "presence_penalty": 0, "logprobs": None}


@dataclass(frozen=True)
class Request:
    """A question on some documents. Make one from a caller's values with `Request.checked`.

    The fields mean what the arguments of `Tracer.ask` do. With an `answer`, nothing is generated.
    """

    question: str
    documents: tuple[Document, ...]
    answer: str | None = None
    system: str | None = None  # in place of the tracer's own
    history: tuple[tuple[str, str], ...] = ()  # earlier turns: "user" or "assistant", and the text
    max_new_tokens: int = 128
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logprobs: int | None = None  # note each token's log-probability, and those of this many of the likeliest
    trust: Trust | None = None
    strength: float = 1.0
    focus: tuple[Stressed, ...] | Literal[True] = ()  # True lets the heads choose
    top_k: TopK = None
    most_tokens: int | None = None  # a server's limit, which top_k="auto" keeps to as it does to the window
    require_context: bool = False
    verify: bool = False
    check: bool = True
    flag_below: float | None = None  # in place of the tracer's own
    repair: bool = False
    numbered: int = 0  # how many of the first documents the answer's markers cite by id, and not by place

    @classmethod
    def checked(
        cls, question: str | None, documents: Iterable[DocumentLike], *, focus: Focus = False, **options: Any
    ) -> Self:
        """Raise `InputError` for a value that cannot be used. The generator checks sampling settings."""
        question = "" if question is None else check_text(question, "The question")
        if not (question.strip() or "answer" in options):
            raise InputError("The question is empty. Give the text that the model should reply to.")
        given = as_documents(documents)
        request = cls(question, given, focus=_checked_focus(focus, given), **options)
        if "answer" in options:
            check_text(request.answer, "The answer")
        if isinstance(request.stop, str) or "" in request.stop:
            raise InputError(f"stop is {request.stop!r}. Give a list of strings, none of them empty.")
        for text in request.stop:
            check_text(text, "A stop string")
        top_k = request.top_k
        if top_k not in (None, "auto") and (
            isinstance(top_k, bool) or not isinstance(top_k, int) or top_k < 1
        ):
            raise InputError(f'top_k is {top_k!r}. Give a whole number, 1 or more, or "auto".')
        check_threshold(request.flag_below)
        _check_trust(request.trust, request.strength)
        if request.logprobs is not None and request.is_steered:
            raise InputError("logprobs cannot go with trust, which puts in words of its own. Leave one out.")
        return request

    @property
    def controls(self) -> set[str]:
        """The names of the generation controls that are in use."""
        return {name for name, idle in GENERATION_CONTROLS.items() if getattr(self, name) != idle}

    @property
    def is_steered(self) -> bool:
        """Whether the trust dial may rewrite the answer."""
        return bool(self.trust and self.strength)


def check_threshold(flag_below: object) -> None:
    """Refuse one that is no probability, such as a percentage."""
    is_number = isinstance(flag_below, int | float) and not isinstance(flag_below, bool)
    if not (flag_below is None or (is_number and 0 <= flag_below <= 1)):  # type: ignore[operator]
        raise InputError(f"flag_below is {flag_below!r}. Give a probability from 0 to 1, such as 0.5.")


def _checked_focus(
    focus: Focus | None, documents: tuple[Document, ...]
) -> tuple[Stressed, ...] | Literal[True]:
    if focus is None or isinstance(focus, bool):
        return focus or ()
    return tuple(stressed_by_user(focus, documents))


def _check_trust(trust: object, strength: object) -> None:
    if trust is not None and trust not in get_args(Trust):
        raise InputError(f'trust is {trust!r}. Give "context" or "memory", or leave it out.')
    if not isinstance(strength, int | float) or not (math.isfinite(strength) and strength >= 0):
        raise InputError(
            f"strength is {strength!r}. Give a number: 0 is off, 1 is calibrated, more steers harder."
        )
    if trust is None and strength != 1:
        raise InputError('strength does nothing without trust. Add trust="context" or trust="memory".')
