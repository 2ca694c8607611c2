"""Check citations by their effect: how much less likely a span or claim is once its sentence is gone."""

from copy import deepcopy
from dataclasses import replace

from headtrace.backends.session import Session
from headtrace.judge.findings import Findings
from headtrace.judge.observation import Observation
from headtrace.results import Claim, Span


def verified(session: Session, observation: Observation, found: Findings) -> Findings:
    """A copy with a `fall` on each citation. It costs one pass for each distinct sentence."""
    found, falls = deepcopy(found), {}
    parts: list[Span | Claim] = [*found.spans, *found.claims]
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
    return found
