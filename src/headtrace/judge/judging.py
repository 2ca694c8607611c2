"""From an observation to findings: each span's origin, each claim's support, and their agreement."""

from dataclasses import dataclass

from headtrace.judge.checker import CheckerSource
from headtrace.judge.findings import Findings
from headtrace.judge.observation import Observation
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.origin.probes import CONTEXT_FROM
from headtrace.judge.origin.spans import judge_origins
from headtrace.judge.origin.word_index import word_index
from headtrace.judge.profile import Profile
from headtrace.judge.short_answers import reconsidered
from headtrace.judge.support.evidence import index_of
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.verdicts import Verdicts, risk_by
from headtrace.judge.support.weights import CHECKED, UNCHECKED
from headtrace.results import Claim, Span
from headtrace.results.support import is_doubtful
from headtrace.text.documents import Document
from headtrace.text.phrases import is_name_or_number
from headtrace.text.sample import Sample


@dataclass(frozen=True)
class Judge:
    """Judges what one model was observed to do. Without `checkers`, heads and words decide the claims."""

    model: str  # its name, for results
    profile: Profile
    checkers: CheckerSource | None = None
    dtype: str | None = None  # its precision, for results

    def findings(self, sample: Sample, observation: Observation) -> Findings:
        """The spans and claims that are due in the sample."""
        inputs = ClaimInputs.of(sample, observation, self.profile.origin_probes.mixes)
        return self.with_claims(OriginFeatures(sample, pool_attention(sample, observation)), inputs)

    def origins(self, features: OriginFeatures) -> Findings:
        """Findings without claims, which need no entailment model."""
        return judge_origins(features, self.profile.origin_probes)

    def with_claims(self, features: OriginFeatures, inputs: ClaimInputs) -> Findings:
        """The same as `findings`, from the parts of an observation that can be kept on disk."""
        verdicts = self.profile.claim_judge.judge(features.sample, inputs, self.checkers)
        return _joined(self.origins(features), reconsidered(verdicts, features, self.profile))

    def risk(self, found: Findings) -> float:
        """The probability that some claim of a whole answer is contradicted or unsupported."""
        combiner = self.profile.claim_judge.combiners[CHECKED if found.checker else UNCHECKED]
        return risk_by(combiner, found.claims)


def index_documents(documents: tuple[Document, ...]) -> None:
    """Do now what judging needs of the documents alone, such as while a device is busy reading them."""
    word_index(documents)
    index_of(documents)


def _joined(origins: Findings, verdicts: Verdicts) -> Findings:
    claims, _, checker = verdicts
    spans = {span.start: span for span in origins.spans}
    for claim in claims:
        own = [span for span in origins.spans if claim.start < span.end and span.start < claim.end]
        if claim.support == "unsupported" and checker is None:
            # With no entailment model, the conflict probe knows best whether a sentence gives another value.
            disputed = [span.conflicts for span in own if span.conflicts and is_name_or_number(span.text)]
            claim.support = "contradicted" if disputed else "unsupported"
            claim.conflicts = disputed[0] if disputed else []
        claim.spans = [_agreeing(span, claim) for span in own]
        spans |= {span.start: span for span in claim.spans}
    cited = {citation.document for claim in claims for citation in claim.citations}
    documents = [use.model_copy(update={"used": use.used or use.index in cited}) for use in origins.documents]
    return Findings(list(spans.values()), documents, claims, checker)


def _agreeing(span: Span, claim: Claim) -> Span:
    """The claim has the last word on conflicts, and on whether reworded text came from the documents."""
    is_at_fault = any(fault.start < span.end and span.start < fault.end for fault in claim.faults)
    span = span.model_copy(update={"conflicts": claim.conflicts if is_at_fault or span.conflicts else []})
    if claim.support != "supported" or span.source in ("context", "both"):
        return span
    is_sure, chance = not is_doubtful(claim), round(((claim.p_supported or 0) + span.p_context) / 2, 4)
    origin = {
        "source": "context" if is_sure else "unsure",
        "p_context": max(chance, CONTEXT_FROM) if is_sure else 0.5,
        "citations": span.citations or [claim.citations[0].model_copy()],
    }
    return span.model_copy(update=origin)
