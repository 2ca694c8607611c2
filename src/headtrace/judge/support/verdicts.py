"""Decide for each claim of an answer whether the documents back it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headtrace.judge.checker import CONTRADICTED, Checker, CheckerSource
from headtrace.judge.support.cases import ClaimFeatures, cases_of, checker_for, readings_of
from headtrace.judge.support.features import Case
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.literals import missing_literals
from headtrace.judge.support.no_claim import is_idle
from headtrace.judge.support.weights import (
    ClaimProbe,
    Combiner,
    combiner_for,
    general_weights,
    risk_of_claims,
    word_features,
)
from headtrace.judge.support.wording import in_place
from headtrace.results import Citation, Claim, Fault, Support
from headtrace.text.cited_pages import cited_page
from headtrace.text.claims import Statement
from headtrace.text.sample import Sample

_MOST_CITATIONS = 3
_CITED_FROM = 0.12  # the share of a claim that a further citation must account for
_WORD_FROM = 0.42  # the probability at which a word of a flagged claim is at fault
_MISSING_LITERAL = 0.95  # the least probability of a fault, where the sources lack a flag, link or the like


class Verdicts(NamedTuple):
    """The claims of one answer. Their `spans` are still empty."""

    claims: list[Claim]
    checker: str | None
    further_claims: float  # as the combiner has it

    @property
    def risk(self) -> float:
        return risk_of_claims(self.claims, self.further_claims)


@dataclass(frozen=True)
class Assessment:
    """One answer with all its features gathered, which any combiner can then decide."""

    sample: Sample
    statements: Sequence[Statement]
    idle: Collection[Statement]  # those that claim nothing
    cases: Mapping[Statement, tuple[Case, ClaimFeatures]]
    checker: Checker | None

    def decided(self, combiner: Combiner, checks_literals: bool = True) -> Verdicts:
        """The verdicts by this combiner, which must read only features that were gathered."""
        claims = [self._claim(statement, combiner, checks_literals) for statement in self.statements]
        return Verdicts(claims, self.checker.name if self.checker else None, combiner.further_claims)

    def _claim(self, statement: Statement, combiner: Combiner, checks_literals: bool) -> Claim:
        start, end, sample = statement.start, statement.end, self.sample

        def claim(support: Support, p_supported: float, **found: object) -> Claim:
            bare = {
                "start": start,
                "end": end,
                "text": sample.answer[start:end],
                "spans": [],
                "citations": [],
            }
            return Claim.model_validate(
                bare | found | {"support": support, "p_supported": round(p_supported, 4)}
            )

        literals = list(missing_literals(statement, sample)) if checks_literals else []
        if statement in self.idle and all(kind != "link" for kind, _ in literals):
            return claim("no_claim", 1.0)
        if statement not in self.cases:  # there are no documents
            return claim("unsupported", 0.0, faults=[Fault(start=start, end=end)])
        case, features = self.cases[statement]
        fault = max(float(combiner.fault.probability(features.of_claim)), _MISSING_LITERAL * bool(literals))
        if fault < combiner.flag_from:
            return claim("supported", 1 - fault, citations=_citations(case))
        faults = [Fault(start=low, end=high) for _, (low, high) in literals]
        found = {"faults": faults or _faults(case, combiner.word.probability(features.for_words()))}
        if combiner.contradiction.probability(features.of_claim) < 0.5:
            return claim("unsupported", 1 - fault, **found, evidence=_citations(case))
        return claim(
            "contradicted", 1 - fault, **found, evidence=_citations(case), conflicts=[self._conflict(case)]
        )

    def _conflict(self, case: Case) -> Citation:
        """Of the likeliest passages, the one that disagrees most on its own."""
        chosen = case.located.chosen[:_MOST_CITATIONS]
        if self.checker and self.checker.is_tuned:
            chosen = list(dict.fromkeys([*chosen, *case.view.likeliest(case.located)[:2].tolist()]))[
                :_MOST_CITATIONS
            ]
        scores = case.located.chances[chosen]
        if self.checker and len(chosen) > 1:
            # Unrelated sentences often pass for contradictions, so the locator keeps a say.
            readings = self.checker([case.pair_on([at], self.checker.is_tuned) for at in chosen])
            scores = np.sqrt(np.maximum(scores, _CITED_FROM)) * readings[:, CONTRADICTED]
        return _citation(case, chosen[int(scores.argmax())], float(scores.max()))


@dataclass(frozen=True)
class ClaimJudge:
    """The claim check for one model."""

    combiners: Mapping[str, Combiner]
    probe: ClaimProbe | None = None

    def judge(self, sample: Sample, inputs: ClaimInputs, checkers: CheckerSource | None) -> Verdicts:
        """Without a checker, heads and words decide."""
        assessment = self.assess(sample, inputs, checkers)
        return assessment.decided(self.combiners[combiner_for(assessment.checker)])

    def assess(self, sample: Sample, inputs: ClaimInputs, checkers: CheckerSource | None) -> Assessment:
        """Locate each claim's evidence, and have the checker read all of it in one batch."""
        statements = [statement for statement in sample.statements if sample.is_due(statement.end)]
        cases, checker = cases_of(sample, inputs, general_weights().locator), checker_for(sample, checkers)
        readings: list[np.ndarray | None] = [None] * len(statements)
        if checker and cases:
            readings = list(readings_of(cases, checker))
        elif checker and checker.is_tuned:  # with no documents, it still tells which of them claim nothing
            readings = list(checker([("", in_place(own, sample.question) + own.text) for own in statements]))
        idle = {own for own, reading in zip(statements, readings, strict=True) if is_idle(own, reading)}
        assessed = {}
        for case, reading in zip(cases, readings, strict=False):
            features = ClaimFeatures.of(case, reading)
            if self.probe:
                features = features.with_probe(
                    self.probe.scores(word_features(inputs, case.view.word_tokens))
                )
            assessed[case.view.statement] = case, features
        return Assessment(sample, statements, idle, assessed, checker)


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
