"""Add a claim probe to a model's profile."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from headtrace.backends.backend import state_layers
from headtrace.backends.engines import backend_for
from headtrace.backends.protocols import LanguageModel
from headtrace.datasets.rows import LabelledRow
from headtrace.errors import InputError
from headtrace.jobs.runner import Progress
from headtrace.judge.checker import CheckerSource
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.weights import ClaimSettings, general_weights
from headtrace.profiles.profile import Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.training.recording import record_claims, rows_that_fit
from headtrace.training.support.claim_probe import fit_claim_probe
from headtrace.training.support.combiners import fit_combiners
from headtrace.training.support.examples import examples_of


def check_trainable(rows: Sequence[LabelledRow]) -> None:
    """Refuse data whose authors forbid training on it."""
    if any(row.dataset == "memerag" for row in rows):
        raise InputError("MEMERAG's authors forbid training on it. Use it with headtrace eval only.")


def observed_rows(
    model: LanguageModel,
    prompt_format: PromptFormat,
    profile: Profile,
    rows: Sequence[LabelledRow],
    progress: Progress,
) -> Iterator[tuple[LabelledRow, ClaimInputs]]:
    """Each row that fits the window, with all that a claim probe could read of it."""
    backend = replace(
        profile.applied_to(backend_for(model, prompt_format)), probed_layers=state_layers(model)
    )
    return record_claims(backend, rows_that_fit(backend, rows), progress, profile.origin_probes)


def with_claim_probe(
    model: LanguageModel,
    prompt_format: PromptFormat,
    profile: Profile,
    rows: Sequence[LabelledRow],
    checkers: CheckerSource,
    progress: Progress,
) -> Profile:
    """The profile with a large claim probe, and combiners of its own."""
    observed = observed_rows(model, prompt_format, profile, rows, progress)
    examples = list(examples_of(observed, general_weights().locator, checkers))
    probe, held_out = fit_claim_probe(examples, 3 * len(model.heads))
    # The combiners must learn how far to trust the probe on text that it has not seen.
    signs = [example.signs.with_probe(scores) for example, scores in zip(examples, held_out, strict=True)]
    settings = ClaimSettings(
        layers=list(state_layers(model)),
        combiners=fit_combiners(examples, signs, checkers(True).is_tuned),
        rows=Counter(row.dataset for row in dict.fromkeys(example.row for example in examples)),
    )
    return profile.with_claims(probe, settings)
