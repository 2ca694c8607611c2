"""Tell whether the documents hold an answer to the question, and so whose fault a failed answer is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, TypeAdapter
from scipy.special import expit, softmax

from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.probes import OriginProbes
from headtrace.judge.probe import Features, Probe
from headtrace.results import Citation, Claim
from headtrace.results.types import Diagnosis
from headtrace.text.cited_pages import cited_page
from headtrace.text.documents import Document

WEIGHTS_FILE = Path(__file__).with_name("diagnosis.json")
# A cross-encoder's logits for a question and some texts, or None if it does not know their language.
Relevance = Callable[[str, Sequence[Document]], np.ndarray | None]

_SHORTLIST, _AROUND = 5, 300  # sentences that the cross-encoder reads, and characters before each
_MISSED_FROM = 0.15
# In logits, where the documents back some claims and refute all others. A broad question has no one sentence
# that the heads could turn to, but such documents are plainly on its subject.
_COVERED = 2.0


class Candidate(NamedTuple):
    """A sentence that the heads turn to when they read the question."""

    citation: Citation
    signs: dict[str, float]


class Weights(BaseModel):
    """They read no particular head, so they serve every model."""

    answerable: Probe
    sentence: Probe  # a softmax over the candidates


class Diagnosed(NamedTuple):
    """The fields of a `Result` that have these names."""

    p_answerable: float | None = None
    diagnosis: Diagnosis | None = None
    missed: Sequence[Citation] = ()


def candidates_of(features: OriginFeatures, probes: OriginProbes) -> list[Candidate]:
    """The few likeliest sentences. The answer has no say in them."""
    sample = features.sample
    if not (sample.question.strip() and sample.sentences):
        return []
    asking = features.asking(probes.mixes)
    signs = {name: asking[name] for name in ("asked", "asked_previous", "asked_document")}
    signs |= {"heads": probes.probes["relevance"].logit(asking), "idle": features.idle(probes.mixes)}
    candidates = []
    for at in np.argsort(-signs["heads"], kind="stable")[:_SHORTLIST]:
        number, start, end = (own := sample.sentences[at]).document, own.start, own.end
        document = sample.documents[number]
        place = {"document": number, "id": document.id, "start": start, "end": end, "score": 0}
        place |= {
            "quote": document.text[start:end],
            "page": cited_page(document, start, end, sample.question),
        }
        own_signs = {name: float(values[at]) for name, values in signs.items()}
        candidates.append(Candidate(Citation.model_validate(place), own_signs))
    return candidates


def signs_of(
    question: str, documents: Sequence[Document], candidates: Sequence[Candidate], relevance: Relevance | None
) -> Features:
    """[candidates]. The cross-encoder reads each sentence alone, and with what leads up to it."""
    signs = {name: np.array([own.signs[name] for own in candidates]) for name in candidates[0].signs}
    texts = [
        replace(whole, text=whole.text[max(own.start - before, 0) : own.end + before // 2], pages=())
        for before in (0, _AROUND)
        for own, _ in candidates
        for whole in [documents[own.document]]
    ]
    if (logits := relevance and relevance(question, texts)) is None:
        return signs
    return signs | dict(zip(("read", "read_around"), np.split(logits, 2), strict=True))


def overall(signs: Features) -> dict[str, float]:
    """What `Weights.answerable` reads."""
    return {name: float(values.max()) for name, values in signs.items() if name != "idle"}


def diagnosed(
    question: str,
    documents: Sequence[Document],
    candidates: Sequence[Candidate],
    claims: Sequence[Claim],
    relevance: Relevance | None,
) -> Diagnosed:
    """Without a question there is nothing to tell."""
    if not question.strip():
        return Diagnosed()
    distinct = {(own.citation.document, own.citation.start): own for own in candidates}.values()
    best = sorted(distinct, key=lambda own: -own.signs["heads"])[:_SHORTLIST]
    answerable, missed = 0.0, []
    if best:
        signs = signs_of(question, documents, best, relevance)
        weights = stored_weights()["with cross-encoder" if "read" in signs else "heads alone"]
        is_covered = {claim.support for claim in claims} - {"no_claim"} == {"supported", "contradicted"}
        answerable = round(float(expit(weights.answerable.logit(overall(signs)) + _COVERED * is_covered)), 4)
        chances = answerable * softmax(weights.sentence.logit(signs))
        missed = [
            best[at].citation.model_copy(update={"score": round(float(chances[at]), 4)})
            for at in np.argsort(-chances, kind="stable")
            if chances[at] >= _MISSED_FROM and not _is_used(best[at].citation, claims)
        ]
    return Diagnosed(answerable, blamed(claims, answerable), missed)


def blamed(claims: Sequence[Claim], p_answerable: float | None) -> Diagnosis | None:
    """Whose fault a flagged answer or a refusal is."""
    if p_answerable is None or not (is_refusal(claims) or any(claim.is_flagged for claim in claims)):
        return None
    return "generation" if p_answerable >= 0.5 else "retrieval"


def is_refusal(claims: Sequence[Claim]) -> bool:
    """An answer that makes no claim counts as one."""
    return all(claim.support == "no_claim" for claim in claims)


def _is_used(sentence: Citation, claims: Sequence[Claim]) -> bool:
    cited = (own for claim in claims for own in claim.citations if own.document == sentence.document)
    return any(own.start < sentence.end and sentence.start < own.end for own in cited)


@cache
def stored_weights() -> dict[str, Weights]:
    """Those that come with headtrace."""
    return TypeAdapter(dict[str, Weights]).validate_json(WEIGHTS_FILE.read_bytes())
