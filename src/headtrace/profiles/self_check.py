"""Check in seconds whether a profile holds for other weights or another prompt format than its own."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.engines import backend_for, runner_for
from headtrace.backends.protocols import LanguageModel
from headtrace.datasets.claim_loading import self_check_rows
from headtrace.datasets.rows import LabelledRow
from headtrace.heads import as_heads
from headtrace.judge.observation import Observation
from headtrace.judge.origin.examples import examples_of, pointing_scores
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.verdicts import ClaimJudge
from headtrace.judge.support.weights import general_weights
from headtrace.profiles.profile import Profile
from headtrace.profiles.signature import likeness, signature_of
from headtrace.prompts.prompt_format import PromptFormat

RELATED_FROM = 0.6  # likeness; benchmarks/carry_over.py finds 0.94 or more for relatives, and 0.21 or less
_POINTING = ("phrase", "after", "claim", "copy")  # the views in which every model has clear heads
_CLEAR_LEAD = 0.08  # in attention; less may be chance
_KEPT_LEAD = 0.9  # of that in calibration, whose rows are harder: sound heads have about twice as much here
_MORE_MISTAKES = 0.25  # the share of claims on which a claim probe may do worse, if it still beats chance
_Observed = Sequence[tuple[LabelledRow, Observation]]


def likeness_to(model: LanguageModel, profile: Profile) -> float | None:
    """How like the profile's own model this one is, or None if the profile has no signature."""
    if "signature" not in profile.arrays:
        return None
    key = [profile.summary.heads_sha256, PromptFormat(model.tokenizer).digest()]
    (found,) = runner_for(model).run("", partial(_likeness, model), [profile], lambda _: key)
    return float(found)


def misfit(
    model: LanguageModel, prompt_format: PromptFormat, profile: Profile, is_related: bool
) -> str | None:
    """Why the profile fails on the built-in rows, or None if it passes. The outcome is kept on disk.

    Unless the weights are known to be related, only heads that clearly point at the source can vouch for it.
    """
    key = [profile.summary.model_dump_json(), prompt_format.digest(), prompt_format.system, is_related]
    work = partial(_misfits, model, prompt_format, is_related)
    (found,) = runner_for(model).run("", work, [profile], lambda _: key)
    return found


def _likeness(model: LanguageModel, profiles: list[Profile]) -> list[float]:
    return [
        likeness(signature_of(model, as_heads(profile.summary.observed_heads)), profile.arrays["signature"])
        for profile in profiles
    ]


def _misfits(
    model: LanguageModel, prompt_format: PromptFormat, is_related: bool, profiles: list[Profile]
) -> list[str | None]:
    return [_misfit(own.applied_to(backend_for(model, prompt_format)), own, is_related) for own in profiles]


def _misfit(backend: Backend, profile: Profile, is_related: bool) -> str | None:
    expected = calibrated_lead(profile, backend.model)
    if expected < _CLEAR_LEAD and not is_related:
        return "it has no signature, and its heads point too weakly to tell the weights by"
    if not all(backend.fits(row.question, row.documents, row.answer) for row in self_check_rows()):
        return f"the rows do not fit the window of {backend.model.window} tokens"
    observed = observed_rows(backend)
    if expected >= _CLEAR_LEAD and (lead := lead_on(observed, profile)) < _KEPT_LEAD * expected:
        return f"its heads no longer point at the source, which leads by only {lead:.2f}"
    if profile.summary.claims:
        ours, plain = (
            mistakes_on(observed, profile, judge)
            for judge in (profile.claim_judge, ClaimJudge(general_weights().combiners))
        )
        if ours > min(plain + _MORE_MISTAKES * len(observed), max(plain, len(observed) / 2)):
            return f"its claim probe misjudges {ours} of {len(observed)} claims"
    return None


def observed_rows(backend: Backend) -> _Observed:
    """The self-check's rows, which share their documents, each with its observation."""
    rows = self_check_rows()
    observations = backend.observe([row.sample() for row in rows], closed_book=False)
    return list(zip(rows, observations, strict=True))


def calibrated_lead(profile: Profile, model: LanguageModel) -> float:
    """`lead_on` the rows that the profile was calibrated on."""
    at = list(map(model.heads.index, as_heads(profile.summary.observed_heads)))
    return _mixed(profile, {view: profile.arrays[f"score.{view}"][at] for view in _POINTING})


def lead_on(observed: _Observed, profile: Profile) -> float:
    """How much more attention the profile's pointing heads give the source than any other sentence."""
    features = [OriginFeatures(row.sample(), pool_attention(row.sample(), seen)) for row, seen in observed]
    return _mixed(profile, pointing_scores(examples_of([row for row, _ in observed], features)))


def _mixed(profile: Profile, scores: dict[str, np.ndarray]) -> float:
    return float(np.mean([profile.origin_probes.mixes[view] @ scores[view] for view in _POINTING]))


def mistakes_on(observed: _Observed, profile: Profile, judge: ClaimJudge) -> int:
    """How many rows this judge gets wrong without an entailment model."""
    wrong = 0
    for row, seen in observed:
        sample = row.sample()
        verdicts = judge.judge(sample, ClaimInputs.of(sample, seen, profile.origin_probes.mixes), None)
        wrong += any(claim.is_flagged for claim in verdicts.claims) != row.has_fault
    return wrong
