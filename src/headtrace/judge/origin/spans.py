"""From probabilities to the spans that users see."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headtrace.judge.findings import Findings
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.probes import CONTEXT_FROM, MEMORY_BELOW, OriginProbes, PhraseScores, Thresholds
from headtrace.judge.origin.rewording import plain_in_claims, with_rewording
from headtrace.results import Citation, DocumentUse, Source, Span, Words
from headtrace.text.cited_pages import cited_page
from headtrace.text.phrases import Phrase
from headtrace.text.sample import Sample
from headtrace.text.words import find_words

_MOST_CITATIONS = 3
_LONG = 4  # phrases of a claim


def judge_origins(features: OriginFeatures, probes: OriginProbes) -> Findings:
    """Spans and documents, but no claims yet."""
    sample, thresholds = features.sample, probes.thresholds
    relevance: dict[int, float] = {}
    if sample.sentences:
        scores = [probes.phrase(features, index) for index in range(len(sample.phrases))]
        scores = with_rewording(features, scores, probes)
        relevance = probes.relevance(features)
    else:
        scores = [PhraseScores(0.0, 0.0, np.zeros(0), np.zeros(0)) for _ in sample.phrases]
    scores = _with_one_claimant(sample.phrases, scores, thresholds)
    spans = [_span(sample, *pair, thresholds) for pair in zip(sample.phrases, scores, strict=True)]
    _drop_rewordings(sample.phrases, spans)
    spans = _merged(sample, spans)
    used = {citation.document for span in spans if span.source != "unsure" for citation in span.citations}
    uses = [
        DocumentUse(index=at, id=document.id, relevance=round(relevance.get(at, 0.0), 4), used=at in used)
        for at, document in enumerate(sample.documents)
    ]
    return Findings(spans, uses)


def _source(score: PhraseScores, thresholds: Thresholds) -> Source:
    if score.read < MEMORY_BELOW:
        return "memory"
    if score.read < CONTEXT_FROM:
        return "unsure"
    return "both" if score.known >= thresholds.known else "context"


def _with_one_claimant(
    phrases: Sequence[Phrase], scores: list[PhraseScores], thresholds: Thresholds
) -> list[PhraseScores]:
    """Within a claim, a sentence disagrees with the numbers and one more phrase, not with every word."""
    conflicts = [score.conflict * (_source(score, thresholds) == "memory") for score in scores]
    strongest: dict[tuple[int, int], np.ndarray] = {}
    for phrase, own in zip(phrases, conflicts, strict=True):
        strongest[phrase.claim] = np.maximum(own, strongest.get(phrase.claim, own))
    return [
        replace(score, conflict=own if phrase.words[0].is_number else own * (own == strongest[phrase.claim]))
        for phrase, score, own in zip(phrases, scores, conflicts, strict=True)
    ]


def _span(sample: Sample, phrase: Phrase, score: PhraseScores, thresholds: Thresholds) -> Span:
    if phrase.is_yes_or_no and sample.sentences and score.read < CONTEXT_FROM:
        # A yes or no is seldom copied, so finding no source is no evidence that it was remembered.
        score = PhraseScores(0.5, 0.0, np.zeros(0), np.zeros(0))
    source = _source(score, thresholds)
    ranked = np.argsort(-score.citation, kind="stable")[: 0 if source == "memory" else _MOST_CITATIONS]
    cited = [*ranked[:1], *(at for at in ranked[1:] if score.citation[at] >= thresholds.further_citation)]
    disagreeing = np.argsort(-score.conflict, kind="stable")[:1]
    return Span(
        start=phrase.start,
        end=phrase.end,
        text=sample.answer[phrase.start : phrase.end],
        source=source,
        p_context=round(score.read, 4),
        citations=[_citation(sample, at, score.citation[at], phrase) for at in cited],
        conflicts=[
            _citation(sample, at, score.conflict[at], phrase, is_conflict=True)
            for at in disagreeing
            if score.conflict[at] >= thresholds.conflict
        ],
    )


def _drop_rewordings(phrases: Sequence[Phrase], spans: list[Span]) -> None:
    """A lone plain word on the way to something read from a sentence rewords it, as "runs" for "leaves"."""
    cited_later: dict[tuple[int, int], set[tuple[int, int]]] = {}  # by claim
    for phrase, span in zip(reversed(phrases), reversed(spans), strict=True):
        later = cited_later.setdefault(phrase.claim, set())
        if span.text.isalpha() and span.text.islower():
            span.conflicts = [other for other in span.conflicts if (other.document, other.start) not in later]
        later |= {(citation.document, citation.start) for citation in span.citations}


def _citation(
    sample: Sample, index: int, score: float, phrase: Phrase, is_conflict: bool = False
) -> Citation:
    sentence = sample.sentences[index]
    document = sample.documents[sentence.document]
    return Citation(
        document=sentence.document,
        id=document.id,
        start=sentence.start,
        end=sentence.end,
        quote=document.text[sentence.start : sentence.end],
        score=round(float(score), 4),
        words=None if is_conflict else _exact_words(sample, index, phrase.start, phrase.end),
        page=cited_page(document, sentence.start, sentence.end, sample.answer[phrase.start : phrase.end]),
    )


def _exact_words(sample: Sample, index: int, start: int, end: int) -> Words | None:
    """Where a sentence has the words of `answer[start:end]` in a row."""
    words = sample.sentences[index].words
    wanted = [word.form for word in find_words(sample.answer, start, end)]
    for at in range(len(words) - len(wanted) + 1):
        if [word.form for word in words[at : at + len(wanted)]] == wanted:
            return Words(start=words[at].start, end=words[at + len(wanted) - 1].end)
    return None


def _merged(sample: Sample, spans: list[Span]) -> list[Span]:
    """Join neighbours that were judged apart but came from the same place, as "New York" and "hotels".

    In a long claim, plain phrases from memory join across the words between them, and make one passage.
    """
    merged = spans[:1]
    plain = plain_in_claims(sample, _LONG)
    loose = {at for at in plain if spans[at].source == "memory" and not spans[at].conflicts}
    for at, span in enumerate(spans[1:], 1):
        last = merged[-1]
        goes_on = {at - 1, at} <= loose and at - 1 in plain[at]
        if not goes_on and (sample.answer[last.end : span.start] != " " or _origin(last) != _origin(span)):
            merged.append(span)
            continue
        mean = np.average([last.p_context, span.p_context], weights=[len(last.text), len(span.text)])
        last.p_context = round(float(mean), 4)
        last.end, last.text = span.end, sample.answer[last.start : span.end]
        last.conflicts = last.conflicts or span.conflicts
        for citation in last.citations:
            index = sample.sentence_at(citation.document, citation.start, citation.end) or 0
            citation.words = _exact_words(sample, index, last.start, last.end)
    return merged


def _origin(span: Span) -> tuple[object, ...]:
    return (span.source, *((citation.document, citation.start) for citation in span.citations[:1]))
