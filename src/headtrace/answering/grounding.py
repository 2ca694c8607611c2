"""Which spans carry an answer, and whether it rests on memory."""

from headtrace.results import Result, Span
from headtrace.text.vocabulary import WORDING
from headtrace.text.words import find_words

NO_ANSWER = "The documents do not answer the question."


def is_name_or_number(text: str) -> bool:
    """Scripts without capitals count throughout. A capital that only opens "Typically, ..." does not."""
    words = find_words(text)
    if any(word.is_number or word.form.isdigit() for word in words):
        return True
    return not text.islower() and not all(word.form in WORDING for word in words)


def key_spans(result: Result) -> list[Span]:
    """Names and numbers or, if there are none, all spans. Plain words beside them are mostly wording."""
    return [span for span in result.spans if is_name_or_number(span.text)] or result.spans


def memory_share(result: Result) -> float:
    """Of the key spans. An answer with none has 0."""
    sources = [span.source for span in key_spans(result)]
    return sources.count("memory") / max(len(sources), 1)


def is_from_memory(result: Result) -> bool:
    return memory_share(result) >= 0.5


def rests_on_memory(result: Result) -> bool:
    if is_from_memory(result):
        return True
    # A bare yes is never seen to be read, so it stands only if some document bears on the question.
    return not any(document.used or document.relevance >= 0.5 for document in result.documents)


def withheld(draft: Result) -> Result:
    """Say that the documents have no answer, and keep the draft."""
    unused = [document.model_copy(update={"used": False}) for document in draft.documents]
    return draft.model_copy(
        update={"answer": NO_ANSWER, "spans": [], "documents": unused, "abstained": True, "draft": draft}
    )
