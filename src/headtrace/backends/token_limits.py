"""Whether a request fits a number of tokens, found in time that does not grow with what is too much."""

from headtrace.backends.backend import Backend
from headtrace.decoding import FEWER_DOCUMENTS
from headtrace.errors import PromptTooLongError
from headtrace.request import Request
from headtrace.text.sample import Sample

_LONG_TOKEN = 6  # characters; below this many for each token allowed, the whole is tokenised at once
_STEP = 20_000  # characters
_CUT_TOKENS = 16  # at most what cutting a text between two steps adds to its count
_COUNTED = 100_000  # characters; up to here, an error may as well give the true count


def count_tokens(backend: Backend, text: str) -> int:
    """Of a text on its own."""
    return len(backend.model.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def fits(backend: Backend, request: Request, answer: str, limit: int) -> bool:
    """Whether the request's prompt and this answer have at most `limit` tokens."""
    backend = backend.in_chat(request.system, request.history)
    parts = request.question, request.documents, answer
    return not _is_far_over(backend, _texts(backend, Sample(*parts)), limit) and backend.fits(*parts, limit)


def refuse_far_too_long(backend: Backend, sample: Sample) -> None:
    """Tokenising 15 MB would take half a minute and gigabytes, only to find that it passes the window."""
    model, texts = backend.model, _texts(backend, sample)
    if (
        model.window
        and (size := sum(map(len, texts))) > _COUNTED
        and _is_far_over(backend, texts, model.window)
    ):
        raise PromptTooLongError(
            f"The prompt has {size:,} characters, which is more than the {model.window} tokens that the "
            f"window of {model.name} holds. {FEWER_DOCUMENTS}."
        )


def _texts(backend: Backend, sample: Sample) -> list[str]:
    chat = backend.prompt_format
    texts = [chat.system or "", sample.question, sample.answer, *(text for _, text in chat.history)]
    return texts + [text for own in sample.documents for text in (own.title or "", own.text)]


def _is_far_over(backend: Backend, texts: list[str], limit: int) -> bool:
    if sum(map(len, texts)) <= _LONG_TOKEN * limit:
        return False
    whole, count = "\n".join(text for text in texts if text and not text.isspace()), 0
    for start in range(0, len(whole), _STEP):
        if (count := count + count_tokens(backend, whole[start : start + _STEP]) - _CUT_TOKENS) > limit:
            return True
    return False
