"""Focus: turn the contextual heads towards some of the documents while the answer is written."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit

from headtrace.answering.ranking import Ranker
from headtrace.backends.local.backend import LocalSession
from headtrace.backends.session import Session
from headtrace.engine import Edit, Prompt
from headtrace.engine.edits import Stress
from headtrace.profiles.profile import Profile
from headtrace.prompts.prompt_format import document_span, title_span
from headtrace.text.documents import Document
from headtrace.text.stress import Stressed

HEADS, TAU = 20, 0.1  # the poster's
_RELEVANT_FROM = 0.05


def apply_focus(session: Session, ranker: Ranker) -> None:
    """Set the edits that the request's `focus` asks for. For True, the documents are first ranked."""
    assert isinstance(session, LocalSession)  # no other backend lists focus among its controls
    focus = session.request.focus
    session.stressed = _chosen(session, ranker) if focus is True else focus
    session.edits = stress_edits(session.writing_prompt, ranker.profile, session.stressed)


def _chosen(session: LocalSession, ranker: Ranker) -> list[Stressed]:
    documents = session.request.documents
    if sum(bool(document.text.strip()) for document in documents) < 2:
        return []  # there is no distractor, so the answer is left as it is
    return stressed_by_logits(ranker.logits(session), documents)


def stressed_by_logits(logits: np.ndarray, documents: Sequence[Document]) -> list[Stressed]:
    """Each by its probability against the best's, squared as scores are.

    Where none seems to answer, the model is not pushed to copy from one.
    """
    if expit(logits.max()) < _RELEVANT_FROM:
        return []
    weights = (np.exp(logits - logits.max()) ** 2).round(2).tolist()
    return [Stressed(at, 0, len(documents[at].text), weight) for at, weight in enumerate(weights) if weight]


def stress_edits(prompt: Prompt, profile: Profile, parts: Sequence[Stressed]) -> list[Edit]:
    """Split softmax in the contextual heads, from the prompt's last row on."""
    shares = torch.zeros(len(prompt.ids))
    for document, start, end, weight in parts:
        first, last = prompt.spans[document_span(document)]
        is_whole = (start, end) == (0, last - first)
        low = prompt.spans.get(title_span(document), (first,))[0] if is_whole else first + start
        tokens = prompt.tokens(low, first + end)
        shares[max(tokens.start, 1) : tokens.stop].clamp_(min=weight)  # idle heads rest on the first token
    heads, rows = profile.summary.contextual_heads[:HEADS], slice(len(prompt.ids) - 1, None)
    return [Stress(heads, shares, TAU, rows=rows)] if shares.any() else []
