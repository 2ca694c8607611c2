"""Fit a profile's claim check, or the checker, to labelled claims."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from headtrace.backends.backend import Backend, state_layers
from headtrace.backends.engines import backend_for
from headtrace.backends.protocols import LanguageModel
from headtrace.datasets.claim_loading import written_rows
from headtrace.datasets.rows import LabelledRow
from headtrace.errors import InputError
from headtrace.jobs.runner import Progress, cache_folder
from headtrace.judge.checker import CONTRADICTED, NEUTRAL, CheckerSource
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.weights import ClaimSettings, combiner_for, general_weights
from headtrace.profiles.profile import PRIORS, Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.stats import Score, auc, measure
from headtrace.training.recording import record_claims, rows_that_fit
from headtrace.training.support.adapting import adapted
from headtrace.training.support.claim_probe import fit_claim_probe, fold_of
from headtrace.training.support.combiners import fit_combiners
from headtrace.training.support.examples import examples_of
from headtrace.training.support.thresholds import TradeOff, trade_off

_FEWEST_FOR_TUNING, _TUNING_RATE, _TUNING_PASSES = 200, 1.5e-4, 2


class Learned(NamedTuple):
    """What a user's labels have done. The scores are the AUC on claims that were held out."""

    claims: int
    before: Score | None
    after: Score | None
    is_better: bool
    trade_off: TradeOff | None = None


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
    own: Sequence[LabelledRow],
    scenes: int,
    checkers: CheckerSource,
    progress: Progress,
) -> Profile:
    """The profile with a large claim probe, from the user's `own` rows and those of built-in `scenes`."""
    observed = observed_rows(model, prompt_format, profile, [*own, *written_rows(scenes)], progress)
    examples = list(examples_of(observed, general_weights().locator, checkers))
    probe, held_out = fit_claim_probe(examples, 3 * len(model.heads))
    if own:
        # The combiners must learn how far to trust the probe on text that it has not seen.
        signs = [one.signs.with_probe(scores) for one, scores in zip(examples, held_out, strict=True)]
        combiners = fit_combiners(examples, signs, checkers(True).is_tuned)
    else:
        # Combiners that had seen only the built-in answers would flag half of a chat model's faithful ones.
        combiners = dict(Profile.load(PRIORS).claim_judge.combiners)
    settings = ClaimSettings(
        layers=list(state_layers(model)),
        combiners=combiners,
        rows=Counter(row.dataset for row in dict.fromkeys(example.row for example in examples)),
    )
    return profile.with_claims(probe, settings)


def with_own_labels(
    backend: Backend,
    profile: Profile,
    rows: Sequence[LabelledRow],
    checkers: CheckerSource,
    false_alarms: float | None,
    progress: Progress,
) -> tuple[Profile, Learned]:
    """The profile's claim check, corrected if that helps. `false_alarms` chooses its threshold."""
    backend, judge, name = profile.applied_to(backend), profile.claim_judge, combiner_for(checkers(True))
    observed = record_claims(backend, rows_that_fit(backend, rows), progress, profile.origin_probes)
    if not (examples := list(examples_of(observed, general_weights().locator, checkers))):
        raise InputError("No label is on a sentence that claims something. Label supported or faulty claims.")
    combiner, probe, faults, before, after, is_better = adapted(examples, judge.combiners[name], judge.probe)
    learned = Learned(len(examples), before, after, is_better)
    if false_alarms is not None:
        labelled = ((own.row, own.is_faulty, 1 - fault) for own, fault in zip(examples, faults, strict=True))
        learned = learned._replace(trade_off=(choice := trade_off(labelled, false_alarms)))
        combiner = combiner.model_copy(update={"flag_from": round(1 - choice.chosen, 4)})
    old = profile.summary.claims or ClaimSettings(layers=[], combiners={}, rows={})
    return profile.with_claims(
        probe, old.model_copy(update={"combiners": old.combiners | {name: combiner}})
    ), learned


def tune_checker(
    backend: Backend,
    profile: Profile,
    rows: Sequence[LabelledRow],
    start: str,
    file: Path,
    progress: Progress,
) -> Learned:
    """Tune the adapter or the stock model `start`, and write it if it does better on a fifth of the rows."""
    from headtrace.encoders.adapters import Adapter
    from headtrace.encoders.checkers import Checkers
    from headtrace.training.support.pairs import labelled_in, pairs_of
    from headtrace.training.support.tuning import tune

    backend = replace(profile.applied_to(backend), probed_layers=())
    if len(labelled := labelled_in(rows := rows_that_fit(backend, rows))) < _FEWEST_FOR_TUNING:
        raise InputError(
            f"Tuning needs {_FEWEST_FOR_TUNING} labelled claims, and there are {len(labelled)}. "
            "Leave out --tune-checker, which learns from fewer."
        )
    inputs = dict(record_claims(backend, rows, progress, profile.origin_probes))
    pairs = pairs_of(labelled, inputs.__getitem__, general_weights().locator)
    is_held_out = [not fold_of(own.row) for own in labelled]
    seen = [pair for pair, held_out in zip(pairs, is_held_out, strict=True) if not held_out]
    first = Adapter.load(Path(start)) if start.endswith(".safetensors") else start
    tuned = tune(first, seen * _TUNING_PASSES, _TUNING_RATE, cache_folder() / "tuning", progress)
    tuned.save(trial := cache_folder() / "tuning" / f"{tuned.digest}.safetensors")
    unseen, tests = list(compress(labelled, is_held_out)), [pair[:2] for pair in compress(pairs, is_held_out)]
    before, after = (
        measure(auc, [own.row.group for own in unseen], [own.is_fault for own in unseen], faults)
        for name in (start, str(trial))
        for faults in [Checkers(name, None)(True)(tests)[:, [NEUTRAL, CONTRADICTED]].sum(1)]
    )
    if is_better := bool(before and after and after.value > before.value):
        tuned.save(file)
    return Learned(len(unseen), before, after, is_better)
