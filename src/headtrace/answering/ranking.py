"""How likely each document is to answer the question, by the heads and by a cross-encoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from headtrace.backends.session import Session
from headtrace.encoders.cross_encoder import CrossEncoder, is_understood
from headtrace.errors import PromptTooLongError
from headtrace.heads import as_heads
from headtrace.judge.chooser import EMPTY_QUESTION, sentence_attention
from headtrace.judge.observation import Observation
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.profiles.profile import Profile
from headtrace.request import Request
from headtrace.text.documents import Document
from headtrace.text.sample import Sample
from headtrace.text.sentences import citable_sentences

SHORTLIST = 8  # documents; the chooser is trained on prompts of about this many, and slow on more
# Chosen on development rows of nq-20docs, TriviaQA and MTRAG: the weights of the heads' logits and the
# cross-encoder's for a document, and that of the cross-encoder's for a sentence within the chooser.
_WITH_CHOOSER, _WITHOUT_CHOOSER, _OF_SENTENCES = (0.67, 0.2), (0.2, 0.3), 0.27
_SURE = 1e-9  # keeps the logit of a probability finite


class Reading(NamedTuple):
    """What the heads made of one question."""

    sample: Sample
    by_probe: np.ndarray  # [documents]; minus infinity where there is no text
    choose: Callable[[np.ndarray | float], dict[int, float]] | None = None  # the chooser, given a prior

    def logits(self, prior: np.ndarray | float = 0.0) -> np.ndarray:
        """A chooser only compares the documents, so the relevance probe sets the level."""
        logits = self.by_probe.copy()
        if self.choose:
            chosen = self.choose(prior)
            logits[list(chosen)] = np.array([*chosen.values()]) - max(chosen.values()) + logits.max()
        return logits


@dataclass(frozen=True)
class Ranker:
    """Scores are logits of relevance, so that they still differ where probabilities round to 0 or 1."""

    profile: Profile
    cross_encoder: CrossEncoder | None = None

    def logits(self, session: Session, most: int | None = None) -> np.ndarray:
        """One for each of the request's documents. It is minus infinity where there is no text.

        Where the cross-encoder has a say, the heads read only the `most` that it likes best.
        """
        request = session.request
        if (suited := self.suited_to(request)) is not self:
            return suited.logits(session)
        by_encoder = self.by_cross_encoder(request.question, request.documents)
        has_text = np.array([any(citable_sentences(document.text)) for document in request.documents])
        if by_encoder is None or most is None or has_text.sum() <= most:
            return self.blended(self._in_groups(session), by_encoder)
        by_encoder = np.where(has_text, by_encoder, -np.inf)
        read = np.sort(np.argsort(-by_encoder, kind="stable")[:most])
        by_heads = self._in_groups(_with_documents(session, [request.documents[at] for at in read]))
        blended = self.blended(by_heads, by_encoder[read])
        # An unread document is scored as if the heads had moved it no more than they move the mean one.
        of_heads, of_encoder = self._weights
        logits = by_encoder * (of_encoder + of_heads * _OF_SENTENCES * bool(self.profile.summary.chooser))
        moves = (blended - logits[read])[np.isfinite(blended)]
        logits += moves.mean() if len(moves) else 0
        logits[read] = blended
        return logits

    def suited_to(self, request: Request) -> Self:
        """Without the cross-encoder, if that does not know the request's language."""
        is_suited = not self.cross_encoder or is_understood(request.question, request.documents)
        return self if is_suited else replace(self, cross_encoder=None)

    def blended(self, by_heads: np.ndarray, by_encoder: np.ndarray | None) -> np.ndarray:
        """Both order the documents. The best one then gets the mean of the two highest logits."""
        if by_encoder is None or np.isinf(by_heads).all():
            return by_heads
        of_heads, of_encoder = self._weights
        both = of_heads * by_heads + of_encoder * by_encoder
        return both - both.max() + (by_heads.max() + by_encoder[np.isfinite(by_heads)].max()) / 2

    def by_cross_encoder(self, question: str, documents: Sequence[Document]) -> np.ndarray | None:
        """None where it is off."""
        return self.cross_encoder.logits(question, documents) if self.cross_encoder and documents else None

    def by_sentences(self, reading: Reading) -> np.ndarray:
        """The heads' logits, where a sentence that draws them counts more if it also suits the question."""
        sample = reading.sample
        sentences = [
            replace(document, text=document.text[own.start : own.end])
            for own in (sample.sentences if reading.choose else ())
            for document in [sample.documents[own.document]]
        ]
        by_encoder = self.by_cross_encoder(sample.question, sentences)
        return reading.logits(0.0 if by_encoder is None else _OF_SENTENCES * by_encoder)

    def readings(self, session: Session, questions: Sequence[str]) -> Iterator[Reading]:
        """One for each question. The documents are read once for all."""
        blank, chooser = replace(session.sample(""), question=""), self.profile.summary.chooser
        samples = [replace(blank, question=question) for question in questions]
        if not blank.sentences:
            yield from (Reading(sample, np.full(len(blank.documents), -np.inf)) for sample in samples)
            return
        heads = list(dict.fromkeys(self.profile.summary.observed_heads + (chooser.heads if chooser else [])))
        observed = session.observe_questions([EMPTY_QUESTION] * bool(chooser) + [*questions], as_heads(heads))
        if chooser:
            own = list(map(heads.index, chooser.heads))
            unasked = sentence_attention(blank, next(observed))[:, own]
        for sample, observation in zip(samples, observed, strict=True):
            reading = Reading(sample, self._by_probe(sample, observation))
            if chooser:
                asked = sentence_attention(sample, observation)[:, own]
                reading = reading._replace(choose=partial(chooser.logits, sample, asked, unasked))
            yield reading

    @property
    def _weights(self) -> tuple[float, float]:
        return _WITH_CHOOSER if self.profile.summary.chooser else _WITHOUT_CHOOSER

    def _by_probe(self, sample: Sample, observation: Observation) -> np.ndarray:
        pooled = pool_attention(sample, observation).of_heads(range(len(self.profile.summary.observed_heads)))
        relevance = self.profile.origin_probes.relevance(OriginFeatures(sample, pooled))
        logits = np.full(len(sample.documents), -np.inf)
        logits[list(relevance)] = logit(np.clip([*relevance.values()], _SURE, 1 - _SURE))
        return logits

    def _in_groups(self, session: Session) -> np.ndarray:
        """Documents that together pass the window are read in groups that fit."""
        request = session.request
        try:
            session.reserve()
            with session.held():
                (reading,) = self.readings(session, [request.question])
        except PromptTooLongError:
            if not (half := len(request.documents) // 2):
                raise
        else:
            return self.by_sentences(reading)
        halves = request.documents[:half], request.documents[half:]
        return np.concatenate([self._in_groups(_with_documents(session, own)) for own in halves])


def best_first(logits: np.ndarray) -> list[tuple[int, float]]:
    """Each document's index and relevance. Ties keep their order."""
    return [(at, round(float(expit(logits[at])), 4)) for at in np.argsort(-logits, kind="stable").tolist()]


def _with_documents(session: Session, documents: Sequence[Document]) -> Session:
    return session.backend.session(replace(session.request, documents=tuple(documents)))
