"""From an observation to findings: each span's origin, and each claim's support."""

from dataclasses import dataclass, replace

from headtrace.errors import HeadtraceError
from headtrace.judge.checker import CheckerSource
from headtrace.judge.diagnosis import Relevance, candidates_of
from headtrace.judge.findings import Findings
from headtrace.judge.observation import Observation
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.origin.probes import OriginProbes
from headtrace.judge.origin.spans import judge_origins
from headtrace.judge.origin.word_index import word_index
from headtrace.judge.passages.index import index_of
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.verdicts import ClaimJudge, Verdicts
from headtrace.text.documents import Document
from headtrace.text.phrases import is_name_or_number
from headtrace.text.sample import Sample


@dataclass(frozen=True)
class Judge:
    """Judges what one model was observed to do. Without `checkers`, heads and words decide the claims."""

    model: str  # its name, for results
    origin_probes: OriginProbes
    claim_judge: ClaimJudge
    checkers: CheckerSource | None = None
    dtype: str | None = None  # its precision, for results
    diagnoses: bool = False
    relevance: Relevance | None = None  # for the diagnosis
    tells_origins: bool = True  # False gives no spans, and so reads no pass without the documents

    def needs_origins(self, sample: Sample) -> bool:
        """Whether the claims' verdicts depend on them."""
        return self.checkers is None or sample.opens_with_value

    def findings(self, sample: Sample, observation: Observation) -> Findings:
        """The spans and claims that are due in the sample."""
        if not self.tells_origins and self.needs_origins(sample):
            raise HeadtraceError("This answer cannot be checked without its origins.")
        inputs = ClaimInputs.of(sample, observation, self.origin_probes.mixes)
        phrased = sample if self.tells_origins else replace(sample, end=0)  # in which no phrase is due
        return self.with_claims(OriginFeatures(phrased, pool_attention(phrased, observation)), inputs, sample)

    def origins(self, features: OriginFeatures) -> Findings:
        """Findings without claims, which need no entailment model."""
        return judge_origins(features, self.origin_probes)

    def with_claims(
        self, features: OriginFeatures, inputs: ClaimInputs, sample: Sample | None = None
    ) -> Findings:
        """The same as `findings`, from the parts of an observation that can be kept on disk."""
        inputs = replace(inputs, remembered=self.origin_probes.remembered(features))
        verdicts = self.claim_judge.judge(sample or features.sample, inputs, self.checkers)
        candidates = candidates_of(features, self.origin_probes) if self.diagnoses else []
        return replace(_joined(self.origins(features), verdicts), candidates=candidates)


def index_documents(documents: tuple[Document, ...]) -> None:
    """Do now what judging needs of the documents alone, such as while a device is busy reading them."""
    word_index(documents)
    index_of(documents)


def _joined(origins: Findings, verdicts: Verdicts) -> Findings:
    """Origins are the heads' verdict and stay. Only the claims say which sentences disagree."""
    claims, checker, further_claims, review_error = verdicts
    for claim in claims:
        claim.spans = [span for span in origins.spans if claim.start < span.end and span.start < claim.end]
        if claim.support == "unsupported" and checker is None:
            # With no checker, the conflict probe knows best whether a sentence gives another value.
            disputed = [
                span.conflicts for span in claim.spans if span.conflicts and is_name_or_number(span.text)
            ]
            claim.support = "contradicted" if disputed else "unsupported"
            claim.conflicts = disputed[0] if disputed else []
        for span in claim.spans:
            is_at_fault = any(fault.start < span.end and span.start < fault.end for fault in claim.faults)
            span.conflicts = claim.conflicts if is_at_fault or span.conflicts else []
    for cited in (citation for claim in claims for citation in claim.citations):
        origins.documents[cited.document].used = True
    return Findings(origins.spans, origins.documents, claims, checker, further_claims, review_error)
