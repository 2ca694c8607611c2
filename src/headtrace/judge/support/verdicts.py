"""Decide for each claim of an answer whether the documents back it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headtrace.judge.checker import CONTRADICTED, Checker, CheckerSource
from headtrace.judge.support.cases import ClaimFeatures, cases_of, checker_for
from headtrace.judge.support.features import Case
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.weights import (
    CHECKED,
    UNCHECKED,
    ClaimProbe,
    Combiner,
    general_weights,
    word_features,
)
from headtrace.results import Citation, Claim, Fault, Support
from headtrace.text.cited_pages import cited_page
from headtrace.text.claims import Statement
from headtrace.text.sample import Sample

_MOST_CITATIONS = 3
_CITED_FROM = 0.12  # the share of a claim that a further citation must account for
_WORD_FROM = 0.42  # the probability at which a word of a flagged claim is at fault


class Verdicts(NamedTuple):
    """The claims of one answer. Their `spans` are still empty."""

    claims: list[Claim]
    risk: float
    checker: str | None


@dataclass(frozen=True)
class Assessment:
    """One answer with all its features gathered, which any combiner can then decide."""

    answer: str
    statements: Sequence[Statement]
    cases: Mapping[Statement, tuple[Case, ClaimFeatures]]
    checker: Checker | None

    def decided(self, combiner: Combiner) -> Verdicts:
        """The verdicts by this combiner, which must read only features that were gathered."""
        claims = [self._claim(statement, combiner) for statement in self.statements]
        return Verdicts(claims, risk_by(combiner, claims), self.checker.name if self.checker else None)

    def _claim(self, statement: Statement, combiner: Combiner) -> Claim:
        start, end = statement.start, statement.end

        def claim(support: Support, p_supported: float, **found: object) -> Claim:
            bare = {"start": start, "end": end, "text": self.answer[start:end], "spans": [], "citations": []}
            return Claim.model_validate(
                bare | found | {"support": support, "p_supported": round(p_supported, 4)}
            )

        if not statement.is_claim:
            return claim("no_claim", 1.0)
        if statement not in self.cases:  # there are no documents
            return claim("unsupported", 0.0, faults=[Fault(start=start, end=end)])
        case, features = self.cases[statement]
        fault = float(combiner.fault.probability(features.of_claim))
        if fault < combiner.flag_from:
            return claim("supported", 1 - fault, citations=_citations(case))
        faults = _faults(case, combiner.word.probability(features.for_words()))
        if combiner.contradiction.probability(features.of_claim) < 0.5:
            return claim("unsupported", 1 - fault, faults=faults)
        return claim("contradicted", 1 - fault, faults=faults, conflicts=[self._conflict(case)])

    def _conflict(self, case: Case) -> Citation:
        """Of the passages that were read, the one that disagrees most on its own."""
        chosen = case.located.chosen[:_MOST_CITATIONS]
        scores = case.located.chances[chosen]
        if self.checker and len(chosen) > 1:
            # Unrelated sentences often pass for contradictions, so the locator keeps a say.
            scores = np.sqrt(scores) * self.checker([case.pair_with(at) for at in chosen])[:, CONTRADICTED]
        return _citation(case, chosen[int(scores.argmax())], float(scores.max()))


@dataclass(frozen=True)
class ClaimJudge:
    """The claim check for one model."""

    combiners: Mapping[str, Combiner]
    probe: ClaimProbe | None = None

    def judge(self, sample: Sample, inputs: ClaimInputs, checkers: CheckerSource | None) -> Verdicts:
        """Without `checkers`, heads and words decide."""
        assessment = self.assess(sample, inputs, checkers)
        return assessment.decided(self.combiners[CHECKED if assessment.checker else UNCHECKED])

    def assess(self, sample: Sample, inputs: ClaimInputs, checkers: CheckerSource | None) -> Assessment:
        """Locate each claim's evidence, and have the entailment model read all of it in one batch."""
        statements = [statement for statement in sample.statements if sample.is_due(statement.end)]
        cases, checker = cases_of(sample, inputs, general_weights().locator), checker_for(sample, checkers)
        entailments = list(checker([case.pair for case in cases])) if checker else [None] * len(cases)
        assessed = {}
        for case, entailment in zip(cases, entailments, strict=True):
            features = ClaimFeatures.of(case, entailment)
            if self.probe:
                features = features.with_probe(
                    self.probe.scores(word_features(inputs, case.view.word_tokens))
                )
            assessed[case.view.statement] = case, features
        return Assessment(sample.answer, statements, assessed, checker)


def risk_by(combiner: Combiner, claims: Sequence[Claim]) -> float:
    """The probability that some of these claims is contradicted or unsupported."""
    faults = [1 - (claim.p_supported or 0) for claim in claims if claim.support != "no_claim"]
    return round(combiner.risk(np.array(faults)), 4)


def _citations(case: Case) -> list[Citation]:
    """The likeliest source, and the other passages that account for a fair part of the claim."""
    located = case.located
    first, *others = zip(located.chosen, located.gains, strict=True)
    cited = [
        (first[0], located.chances[first[0]]),
        *((at, gain) for at, gain in others if gain >= _CITED_FROM),
    ]
    scores = np.minimum.accumulate([score for _, score in cited])
    return [_citation(case, at, score) for (at, _), score in zip(cited, scores, strict=True)]


def _citation(case: Case, passage: int, score: float) -> Citation:
    index = case.view.index
    owner, found = index.owners[passage], index.passages[passage]
    document = index.documents[owner]
    return Citation(
        document=owner,
        id=document.id,
        start=found.start,
        end=found.end,
        quote=document.text[found.start : found.end],
        score=round(float(score), 4),
        page=cited_page(document, found.start, found.end, case.view.statement.text, case.view.question),
    )


def _faults(case: Case, chances: np.ndarray) -> list[Fault]:
    """Runs of words at fault, of which there is at least one. One sound word does not break a run."""
    words, statement = case.view.words, case.view.statement
    runs: list[list[int]] = []
    for at in np.flatnonzero(chances >= min(_WORD_FROM, 0.85 * chances.max())).tolist():
        if runs and at - runs[-1][1] <= 2:
            runs[-1][1] = at
        else:
            runs.append([at, at])
    if runs == [[0, len(words) - 1]]:
        return [Fault(start=statement.start, end=statement.end)]
    return [Fault(start=words[first].start, end=words[last].end) for first, last in runs]
