"""Decide for each claim of an answer whether the documents back it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headtrace.judge.checker import CONTRADICTED, Checker, CheckerSource
from headtrace.judge.support.cases import ClaimFeatures, cases_of, checker_for, readings_of
from headtrace.judge.support.features import Case
from headtrace.judge.support.floors import least_fault
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.literals import missing_literals
from headtrace.judge.support.no_claim import is_idle
from headtrace.judge.support.review import DOUBTFUL, Opinion, Reviewer
from headtrace.judge.support.weights import (
    ClaimProbe,
    Combiner,
    combiner_for,
    general_weights,
    risk_of_claims,
    word_features,
)
from headtrace.judge.support.wording import in_place
from headtrace.results import Citation, Claim, Fault
from headtrace.text.cited_pages import cited_page
from headtrace.text.claims import Statement
from headtrace.text.documents import Offsets
from headtrace.text.sample import Sample

_MOST_CITATIONS = 3
_CITED_FROM = 0.12  # the share of a claim that a further citation must account for
_WORD_FROM = 0.42  # the probability at which a word of a flagged claim is at fault
_PLAINLY_CONTRADICTED = 0.85  # by the checker, whatever the other signs say


class Verdicts(NamedTuple):
    """The claims of one answer. Their `spans` are still empty."""

    claims: list[Claim]
    checker: str | None
    further_claims: float  # as the combiner has it
    review_error: str | None = None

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

    def decided(
        self,
        combiner: Combiner,
        checks_literals: bool = True,
        flag_below: float | None = None,
        reviewer: Reviewer | None = None,
    ) -> Verdicts:
        """The verdicts by this combiner, which must read only features that were gathered."""
        literals = {
            own: list(missing_literals(own, self.sample)) * checks_literals for own in self.statements
        }
        faults = {
            own: self._fault(own, combiner, bool(found))
            for own, found in literals.items()
            if own not in self.idle or any(kind == "link" for kind, _ in found)
        }
        doubtful = [own for own, fault in faults.items() if DOUBTFUL[0] <= fault <= DOUBTFUL[1]]
        replies = reviewer.opinions([self.cases[own][0] for own in doubtful]) if reviewer else []
        opinions = {own: reply for own, reply in zip(doubtful, replies) if isinstance(reply, Opinion)}  # noqa: B905
        threshold, claims = combiner.flag_below if flag_below is None else flag_below, []
        for own in self.statements:
            found: dict[str, Any] = {"support": "no_claim", "p_supported": 1.0, "citations": []}
            if own in faults:
                opinion = opinions.get(own)
                found["p_supported"] = round(1 - (opinion.moved(faults[own]) if opinion else faults[own]), 4)
                found["reviewed_by"] = opinion and opinion.reviewer
                if found["p_supported"] < threshold:
                    found |= self._flagged(own, combiner, [place for _, place in literals[own]], opinion)
                else:
                    found |= {"support": "supported", "citations": self._evidence(own)}
            text = self.sample.answer[own.start : own.end]
            claims.append(Claim(start=own.start, end=own.end, text=text, spans=[], **found))
        error = next((reply for reply in replies if isinstance(reply, str)), None)
        return Verdicts(claims, self.checker.name if self.checker else None, combiner.further_claims, error)

    def _fault(self, statement: Statement, combiner: Combiner, lacks_literal: bool) -> float:
        if statement not in self.cases:  # there are no documents
            return 1.0
        case, signs = self.cases[statement][0], self.cases[statement][1].of_claim
        return max(float(combiner.probability(signs)), least_fault(case, signs, lacks_literal))

    def _evidence(self, statement: Statement) -> list[Citation]:
        return _citations(self.cases[statement][0]) if statement in self.cases else []

    def _flagged(
        self, statement: Statement, combiner: Combiner, literals: list[Offsets], opinion: Opinion | None
    ) -> dict[str, Any]:
        """The fields of a claim that is at fault."""
        if statement not in self.cases:
            return {"support": "unsupported", "faults": [Fault(start=statement.start, end=statement.end)]}
        (case, features), conflicts = self.cases[statement], []
        if opinion and opinion.support == "contradicted":
            conflicts = [_citation(case, opinion.passages[0], 1.0)]
        elif not opinion and (
            features.of_claim.get("contradicted", 0) >= _PLAINLY_CONTRADICTED
            or combiner.contradiction.probability(features.of_claim) >= 0.5
        ):
            conflicts = [self._conflict(case)]
        faults = [Fault(start=start, end=end) for start, end in literals]
        return {
            "support": "contradicted" if conflicts else "unsupported",
            "faults": faults or _faults(case, combiner.word.probability(features.for_words())),
            "evidence": _citations(case),
            "conflicts": conflicts,
        }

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
    flag_below: float | None = None  # by default, the combiner's own threshold
    reviewer: Reviewer | None = None

    def judge(self, sample: Sample, inputs: ClaimInputs, checkers: CheckerSource | None) -> Verdicts:
        """Without a checker, heads and words decide."""
        assessment = self.assess(sample, inputs, checkers)
        combiner = self.combiners[combiner_for(assessment.checker)]
        return assessment.decided(combiner, flag_below=self.flag_below, reviewer=self.reviewer)

    def assess(self, sample: Sample, inputs: ClaimInputs, checkers: CheckerSource | None) -> Assessment:
        """Locate each claim's evidence, and have the checker read all of it in one batch."""
        statements = [statement for statement in sample.statements if sample.is_due(statement.end)]
        cases, checker = cases_of(sample, inputs, general_weights().locator), checker_for(sample, checkers)
        readings: list[np.ndarray | None] = [None] * len(statements)
        if checker and cases:
            readings = list(readings_of(cases, checker))
        elif checker and checker.is_tuned:  # with no documents, it still tells which of them claim nothing
            readings = list(checker([("", in_place(own, sample.question) + own.text) for own in statements]))
        read = zip(statements, readings, strict=True)
        idle = {own for own, reading in read if is_idle(own, reading, has_documents=bool(cases))}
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
    cited.sort(key=lambda own: not case.view.features["added"][own[0]])  # the question's words back nothing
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
