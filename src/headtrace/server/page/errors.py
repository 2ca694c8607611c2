"""Errors in the words of someone at the page, who cannot set a request's fields or read a library's codes."""

from headtrace.backends.token_limits import count_tokens
from headtrace.errors import InputError
from headtrace.request import Request
from headtrace.server.answering import Answerer
from headtrace.text.reasoning import final_answer

_COUNTED = 100_000  # characters; the tokens of a longer answer are estimated from these
_NEEDS_PASSWORD = (4, 5)  # PDFium's codes


def check_pdf(content: bytes, name: str) -> None:
    """A failed download often leaves an error page under the name, which must not become a document."""
    if content and name.lower().endswith(".pdf") and not content.startswith(b"%PDF"):
        raise _damaged(name)


def of_file(error: InputError, name: str) -> InputError:
    """The reader's own error, unless that only passes on PDFium's."""
    if (code := getattr(error.__cause__, "err_code", None)) in _NEEDS_PASSWORD:
        return InputError(f"{name} has a password. Save a copy without one, or paste its text.")
    return error if code is None else _damaged(name)


def _damaged(name: str) -> InputError:
    return InputError(f"{name} is damaged, or is no PDF. Download or export it again, or paste its text.")


def check_length(answerer: Answerer, request: Request) -> None:
    """Refuse a pasted answer that passes the server's limit, and say how much of it would fit."""
    answer, most = final_answer(request.answer or "").answer, answerer.settings.max_new_tokens
    counted = answer[:_COUNTED]
    if (tokens := count_tokens(answerer.tracer.pipeline.backend, counted)) > most:
        fitting = int(float(f"{0.9 * len(counted) * most / tokens:.2g}"))
        raise InputError(
            f"The answer is too long. It has {len(answer):,} characters, and this server checks about "
            f"{fitting:,} at once. Check it in parts, or start the server with a higher --max-new-tokens."
        )


def too_long() -> InputError:
    """Documents are read in passages, so only the rest can be too much."""
    return InputError(
        "The question and the answer leave the model no room to read the documents. Shorten the question, "
        "check the answer in parts, or start the server with a higher --max-prompt-tokens or a larger model."
    )
