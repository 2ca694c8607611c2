"""Check citations by their effect: how much less likely a span or claim is once its sentence is gone."""

from dataclasses import replace

from headtrace.backends.session import Session
from headtrace.judge.observation import Observation
from headtrace.results import Claim, Result, Span


def verified(session: Session, observation: Observation, result: Result) -> Result:
    """A copy of the result with a `fall` on each citation. It costs one pass for each distinct sentence."""
    result, falls = result.model_copy(deep=True), {}
    parts: list[Span | Claim] = [*result.spans, *result.claims()]
    for part in parts:
        tokens = observation.answer.tokens(part.start, part.end)
        for citation in part.citations:
            if (place := (citation.document, citation.start, citation.end)) not in falls:
                documents = list(session.request.documents)
                text = documents[citation.document].text
                rest = text[: citation.start] + text[citation.end :].lstrip(" ")
                documents[citation.document] = replace(documents[citation.document], text=rest)
                without = session.log_probs(documents, observation.answer)
                falls[place] = observation.log_probs[0, :, 0] - without
            citation.fall = round(float(falls[place][tokens.start : tokens.stop].sum()), 4)
    return result
