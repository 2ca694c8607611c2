"""How likely each document is to answer the question, by the heads and by a cross-encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from headtrace.backends.cross_encoder import CrossEncoder
from headtrace.backends.room import refuse_far_too_long
from headtrace.backends.session import Session
from headtrace.errors import PromptTooLongError
from headtrace.heads import as_heads
from headtrace.jobs.scheduler import company, reserve
from headtrace.judge.chooser import EMPTY_QUESTION, sentence_attention
from headtrace.judge.observation import Observation
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.profile import Profile
from headtrace.text.documents import Document
from headtrace.text.sample import Sample

# The weights of the heads' logits and the cross-encoder's, chosen on development rows of nq-20docs.
_WITH_CHOOSER, _WITHOUT_CHOOSER = (0.9, 0.27), (0.3, 0.3)
_SURE = 1e-9  # keeps the logit of a probability finite


@dataclass(frozen=True)
class Ranker:
    """Scores are logits of relevance, so that they still differ where probabilities round to 0 or 1."""

    profile: Profile
    cross_encoder: CrossEncoder | None = None

    def logits(self, session: Session) -> np.ndarray:
        """One for each of the request's documents. It is minus infinity where there is no text."""
        request = session.request
        return self.blended(
            self._in_groups(session), self.by_cross_encoder(request.question, request.documents)
        )

    def blended(self, by_heads: np.ndarray, by_cross_encoder: np.ndarray | None) -> np.ndarray:
        """Both order the documents. The best one then gets the mean of the two highest logits."""
        if by_cross_encoder is None or np.isinf(by_heads).all():
            return by_heads
        of_heads, of_encoder = _WITH_CHOOSER if self.profile.summary.chooser else _WITHOUT_CHOOSER
        both = of_heads * by_heads + of_encoder * by_cross_encoder
        return both - both.max() + (by_heads.max() + by_cross_encoder.max()) / 2

    def by_cross_encoder(self, question: str, documents: Sequence[Document]) -> np.ndarray | None:
        """None where it is off, or has no say."""
        return self.cross_encoder.logits(question, documents) if self.cross_encoder and documents else None

    def by_heads(self, session: Session, questions: Sequence[str]) -> np.ndarray:
        """[questions, documents]. A chooser only compares them, so the relevance probe sets the level."""
        blank, chooser = replace(session.sample(""), question=""), self.profile.summary.chooser
        logits = np.full((len(questions), len(blank.documents)), -np.inf)
        if not blank.sentences:
            return logits
        heads = list(dict.fromkeys(self.profile.summary.observed_heads + (chooser.heads if chooser else [])))
        observed = session.observe_questions([EMPTY_QUESTION] * bool(chooser) + [*questions], as_heads(heads))
        if chooser:
            own = list(map(heads.index, chooser.heads))
            unasked = sentence_attention(blank, next(observed))[:, own]
        for row, question, observation in zip(logits, questions, observed, strict=True):
            sample = replace(blank, question=question)
            read, probed = self._by_probe(sample, observation)
            row[read] = probed
            if chooser:
                chosen = chooser.logits(sample, sentence_attention(sample, observation)[:, own], unasked)
                row[list(chosen)] = np.array([*chosen.values()]) - max(chosen.values()) + row.max()
        return logits

    def _by_probe(self, sample: Sample, observation: Observation) -> tuple[list[int], np.ndarray]:
        pooled = pool_attention(sample, observation).of_heads(range(len(self.profile.summary.observed_heads)))
        relevance = self.profile.origin_probes.relevance(OriginFeatures(sample, pooled))
        return list(relevance), logit(np.clip([*relevance.values()], _SURE, 1 - _SURE))

    def _in_groups(self, session: Session) -> np.ndarray:
        """Documents that together pass the window are read in groups that fit."""
        request = session.request
        try:
            refuse_far_too_long(session.backend, session.sample(""))
            if company():
                reserve(len(session.prompt.ids), session.interrupt)
            with session.held():
                return self.by_heads(session, [request.question])[0]
        except PromptTooLongError:
            if not (half := len(request.documents) // 2):
                raise
        halves = (
            replace(request, documents=own) for own in (request.documents[:half], request.documents[half:])
        )
        return np.concatenate([self._in_groups(session.backend.session(own)) for own in halves])


def best_first(logits: np.ndarray) -> list[tuple[int, float]]:
    """Each document's index and relevance. Ties keep their order."""
    return [(at, round(float(expit(logits[at])), 4)) for at in np.argsort(-logits, kind="stable").tolist()]
