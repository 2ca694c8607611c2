"""Focus: turn the contextual heads towards some of the documents while the answer is written."""

from collections.abc import Sequence

import torch

from headtrace.answering.draft import Draft
from headtrace.backends.local.session import LocalSession
from headtrace.backends.session import Session
from headtrace.engine import Edit, Prompt, ShiftQuery
from headtrace.engine.edits import Stress
from headtrace.errors import ProfileError
from headtrace.judge.judging import Judge
from headtrace.judge.profile import Profile
from headtrace.text.documents import Document
from headtrace.text.prompt_format import document_span, title_span
from headtrace.text.stress import Stressed, stressed_by_scores

HEADS, TAU = 20, 0.1  # the poster's
_RELEVANT_FROM = 0.05


def apply_focus(session: Session, judge: Judge) -> None:
    """Set the edits that the request's `focus` asks for. For True, the heads first read the documents."""
    assert isinstance(session, LocalSession)  # no other backend lists focus among its controls
    prompt, profile, focus = session.writing_prompt, judge.profile, session.request.focus
    if focus == "directions":
        if not (edits := direction_edits(prompt, profile, alone=True)):
            raise ProfileError(
                f"The profile of {session.backend.model.name} has no focus directions. Use focus=True, or "
                "train some with `headtrace study focus` and give the profile that it writes."
            )
        session.edits = edits
        return
    parts = session.stressed = _chosen_by_heads(session, judge) if focus is True else focus
    # With one document there is no distractor, and the answer is left as it is.
    directions = direction_edits(prompt, profile) if focus is True and parts else []
    session.edits = stress_edits(prompt, profile, parts) + directions


def _chosen_by_heads(session: LocalSession, judge: Judge) -> list[Stressed]:
    (observation,) = session.backend.observe([session.sample("")], session.prefix)
    relevances = [use.relevance for use in Draft.of(session, judge, observation).origins.documents]
    return stressed_by_heads(relevances, session.request.documents)


def stressed_by_heads(relevances: Sequence[float], documents: Sequence[Document]) -> list[Stressed]:
    """Where no document seems to answer, the model is not pushed to copy from one."""
    return stressed_by_scores(relevances, documents) if max(relevances, default=0) >= _RELEVANT_FROM else []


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


def direction_edits(prompt: Prompt, profile: Profile, alone: bool = False) -> list[Edit]:
    """The profile's trained focus directions, if it has any. `alone` is for use without any stress."""
    trained = profile.summary.directions
    if trained is None or not (alpha := (alone and trained.alpha_alone) or trained.alpha):
        return []
    vectors = torch.tensor(profile.arrays["directions"])
    return [ShiftQuery(trained.heads, vectors, alpha, rows=slice(len(prompt.ids) - 1, None))]
