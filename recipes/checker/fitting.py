"""Fit all that stands around the checker: the claim probes, the combiners, and two small classifiers."""

import json
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from headtrace.backends.backend import state_layers
from headtrace.judge.checker import NO_CLAIM
from headtrace.judge.origin import rewording
from headtrace.judge.probe import fit_binary, stacked
from headtrace.judge.support import no_claim
from headtrace.judge.support.cases import cases_of, checker_for, readings_of
from headtrace.judge.support.features import entailment_features
from headtrace.judge.support.weights import STOCK, ClaimSettings
from headtrace.training.recording import record_origins
from headtrace.training.support.claim_probe import fit_claim_probe
from headtrace.training.support.combiners import PARTS, PROBE_SIGNS, fit_combiner
from headtrace.training.support.examples import examples_of
from headtrace.training.support.pairs import Labelled

_FAULTS_LOST = 0.007  # the share of faulty claims in answers that may pass for none
_UNREAD_SHARE = 0.25  # of plain phrases


def fit_no_claim(labelled: list[Labelled], file: Path) -> None:
    """Its threshold is set on sources that it did not see."""
    known = [own for own in labelled if len(own.classes) == 1 or own.is_fault]
    slots = [no_claim.slots_of(own.statement) for own in known]
    places = np.cumsum([0, *map(len, slots)]).astype(np.int32)
    filled = np.ones(places[-1]), np.concatenate(slots).astype(np.int32), places
    rows = csr_array(filled, (len(known), no_claim.SLOTS))
    is_idle = np.array([own.classes == (NO_CLAIM,) for own in known])
    model = LogisticRegression(C=3, max_iter=500, class_weight="balanced")
    folds = GroupKFold(5).split(rows, groups=[own.row.group for own in known])
    held_out = cross_val_predict(model, rows, is_idle, cv=folds, method="decision_function")
    threshold = np.quantile(
        held_out[[own.is_fault and bool(own.row.documents) for own in known]], 1 - _FAULTS_LOST
    )
    print(f"Words alone find {np.mean(held_out[is_idle] > threshold):.1%} of {is_idle.sum()} non-claims.")
    model.fit(rows, is_idle)
    np.save(file, np.append(model.coef_[0], model.intercept_ - threshold).astype(np.float16))


def readings_by(checkers, rows, observations, locator, progress) -> dict:
    """What a checker makes of each statement that claims something, by its row and start."""
    found = {}
    for number, row in enumerate(rows, 1):
        sample = row.sample()
        cases = cases_of(sample, observations(row), locator)
        for case, reading in zip(cases, readings_of(cases, checker_for(sample, checkers)), strict=True):
            if not no_claim.is_idle(case.view.statement, reading):
                found[row, case.view.statement.start] = reading
        progress("Checking the held-out rows", number, len(rows))
    return found


def probed(rows, observations, locator):
    """The claim probe, and the examples with its scores where it had not seen their source."""
    examples = list(examples_of(((row, observations(row)) for row in rows), locator, None))
    probe, held_out = fit_claim_probe(examples, 3 * len(observations.pipeline.backend.model.heads))
    return probe, [
        replace(own, signs=own.signs.with_probe(scores), features=scores)
        for own, scores in zip(examples, held_out, strict=True)
    ]


def with_readings(examples, readings):
    """Those examples that the checker read, with what it said."""
    return [
        replace(own, signs=replace(own.signs, of_claim=own.signs.of_claim | entailment_features(reading)))
        for own in examples
        if (reading := readings.get((own.row, own.start))) is not None
    ]


def combiners_of(examples, tuned, stock, reads_probe: bool):
    """`tuned` and `stock` are the readings of the two kinds of checker."""
    combiners = {}
    for name, directions in PARTS.items():
        own = with_readings(examples, stock if name == STOCK else tuned)
        read = {sign: way for sign, way in directions.items() if reads_probe or sign not in PROBE_SIGNS}
        combiners[name] = fit_combiner(own, [example.signs for example in own], read)
    return combiners


def profile_with(observations, probe, examples, combiners):
    pipeline, rows = observations.pipeline, dict.fromkeys(example.row for example in examples)
    layers, counts = list(state_layers(pipeline.backend.model)), Counter(row.dataset for row in rows)
    return pipeline.profile.with_claims(probe, ClaimSettings(layers=layers, combiners=combiners, rows=counts))


def rewording_cases(pipeline, rows, progress):
    """A plain phrase was read if its claim is faithful, and was not if it is marked as a fault."""
    probes = pipeline.profile.origin_probes
    for row, (features, _) in zip(rows, record_origins(pipeline.backend, rows, progress), strict=True):
        phrases = features.sample.phrases
        scores = [probes.phrase(features, at) for at in range(len(phrases))]
        for at, own in rewording.rewording_features(features, scores, probes).items():
            support, whole = (
                row.support_of(phrases[at].start, phrases[at].end),
                row.support_of(*phrases[at].claim),
            )
            if support != "no_claim" and (support == "supported") == (whole == "supported"):
                yield own, support == "supported", row.group


def fit_rewording(cases, file: Path) -> None:
    features, is_read, _ = zip(*cases, strict=True)
    is_read = np.array(is_read)
    weights = np.where(is_read, (1 - _UNREAD_SHARE) / is_read.mean(), _UNREAD_SHARE / (1 - is_read.mean()))
    signs = dict.fromkeys(features[0], 1) | {"length": 0}
    file.write_text(json.dumps(asdict(fit_binary(stacked(features), is_read, signs, 10.0, weights))) + "\n")
