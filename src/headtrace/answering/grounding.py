"""Which spans carry an answer, and whether it should be withheld."""

from headtrace.results import Result, Span
from headtrace.text.phrases import is_name_or_number

NO_ANSWER = "The documents do not answer the question."
_MAY_ANSWER = 0.25  # a document's relevance; above it, NO_ANSWER could well be false


def key_spans(result: Result) -> list[Span]:
    """Names and numbers or, if there are none, all spans. Plain words beside them are mostly wording."""
    return [span for span in result.spans if is_name_or_number(span.text)] or result.spans


def memory_share(result: Result) -> float:
    """Of the key spans. An answer with none has 0, and so has a refusal or a greeting."""
    if all(claim.support == "no_claim" for claim in result.claims()):
        return 0.0
    sources = [span.source for span in key_spans(result)]
    return sources.count("memory") / max(len(sources), 1)


def is_from_memory(result: Result) -> bool:
    """Whether at least half of the key spans were remembered."""
    return memory_share(result) >= 0.5


def is_ungrounded(result: Result) -> bool:
    """Whether `require_context` withholds it: some claim is flagged, or none is supported."""
    claims = result.claims()
    return any(claim.is_flagged for claim in claims) or not any(claim.citations for claim in claims)


def withheld(draft: Result) -> Result:
    """Give the reason in place of the answer, and keep the draft."""
    unused = [document.model_copy(update={"used": False}) for document in draft.documents]
    emptied = {"spans": [], "judged_claims": [], "risk": 0.0, "documents": unused}
    return draft.model_copy(update=emptied | {"answer": _reason(draft), "abstained": True, "draft": draft})


def unless_flagged(result: Result) -> Result:
    """Withhold it if a claim is flagged, and its reasoning too, which tends to say the same."""
    is_flagged = any(claim.is_flagged for claim in result.claims())
    return withheld(result).model_copy(update={"reasoning": None}) if is_flagged else result


def _reason(draft: Result) -> str:
    if draft.reasoning and not draft.answer:
        return "The model stopped before it had finished reasoning, and gave no answer."
    supports = {claim.support for claim in draft.claims()}
    if "contradicted" in supports:
        return "The answer was withheld, because the documents contradict it."
    if "supported" in supports:
        return "The answer was withheld, because the documents support only part of it."
    if any(document.relevance >= _MAY_ANSWER for document in draft.documents):
        return "The answer was withheld, because the documents do not support it."
    return NO_ANSWER
