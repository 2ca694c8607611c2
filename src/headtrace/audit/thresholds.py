"""A stored result as another threshold would flag it. It needs no model."""

from dataclasses import replace

from headtrace.audit.record import AuditRecord
from headtrace.judge.diagnosis import blamed
from headtrace.results import Claim, Fault, Result, Span


def at_threshold(record: AuditRecord, flag_below: float | None) -> AuditRecord:
    """None leaves it as it is. A repair stays only while its draft is still flagged."""
    stored = record.checked
    if flag_below is None or not (stored and record.result) or stored.flag_below == flag_below:
        return record
    result = _flagged_below(stored, flag_below)
    if record.result is not stored and result.outcome == "flagged":
        result = record.result.model_copy(update={"draft": result})
    return replace(record, result=result)


def _flagged_below(result: Result, threshold: float) -> Result:
    claims = [_decided(claim, threshold) for claim in result.claims()]
    spans = {span.start: span for claim in claims for span in claim.spans}
    cited = {citation.document for claim in claims for citation in claim.citations}
    changed = {
        "judged_claims": claims,
        "spans": [spans.get(span.start, span) for span in result.spans],
        "documents": [
            use.model_copy(update={"used": use.used or use.index in cited}) for use in result.documents
        ],
        "diagnosis": blamed(claims, result.p_answerable),
        "flag_below": threshold,
    }
    return result.model_copy(update=changed)


def _decided(claim: Claim, threshold: float) -> Claim:
    """Only a flagged claim was searched for conflicts and faults, so a new flag is on all of a claim."""
    if claim.support == "no_claim" or claim.is_flagged == ((claim.p_supported or 0) < threshold):
        return claim
    if claim.is_flagged:
        changed: dict[str, object] = {"support": "supported", "citations": claim.evidence, "evidence": []}
        changed |= {"faults": [], "conflicts": [], "spans": list(map(_undisputed, claim.spans))}
    else:
        changed = {"support": "unsupported", "citations": [], "evidence": claim.citations}
        changed["faults"] = [Fault(start=claim.start, end=claim.end)]
    backing = {citation.document for citation in claim.evidence}
    markers = [own.model_copy(update={"is_right": own.document in backing}) for own in claim.markers]
    return claim.model_copy(update=changed | {"markers": markers})


def _undisputed(span: Span) -> Span:
    return span.model_copy(update={"conflicts": []})


def threshold_name(flag_below: float | None) -> str:
    """As a message gives it."""
    return "the default threshold" if flag_below is None else f"--flag-below {flag_below:g}"
