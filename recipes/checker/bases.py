"""Tune several stock models alike, on a sample of the rows, and compare them on held-out claims.

python recipes/checker/bases.py DATA WORK BASE BASE ...
"""

import argparse
from pathlib import Path

import adapters
import numpy as np
from observations import Observations
from rows import Rows

from headtrace.cli.console import progress_display
from headtrace.defaults import DEFAULT_MODEL
from headtrace.judge.checker import CONTRADICTED, NEUTRAL, NO_CLAIM
from headtrace.judge.support.weights import general_weights
from headtrace.stats import auc, measure
from headtrace.training.support.pairs import labelled_in, pairs_of

_TRAINING_EVERY, _MOST_HELD_OUT = 4, {"ragtruth qa": (100, 150), "languages": (0, 0), "*": (50, 60)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("bases", nargs="+")
    given = parser.parse_args()
    rows, observations = Rows(given.data), Observations(DEFAULT_MODEL, given.work)
    training = adapters.chosen(labelled_in(rows.for_checker[::_TRAINING_EVERY]), adapters.ENGLISH)
    claims = [own for own in labelled_in(rows.for_readings[::2]) if own.classes != (NO_CLAIM,)]
    held_out, locator, scores = adapters.chosen(claims, _MOST_HELD_OUT), general_weights().locator, []
    labels, groups = np.array([own.is_fault for own in held_out]), [own.row.group for own in held_out]
    with progress_display() as progress:
        observations.make([own.row for own in training + held_out], progress)
        pairs = [pair[:2] for pair in pairs_of(held_out, observations, locator)]
        print(f"{len(training)} pairs to learn from, and {len(pairs)} held out.")
        for base in given.bases:
            adapter = adapters.first_round(
                base, adapters.ENGLISH, training, observations, locator, given.work, progress
            )
            adapter.save(file := given.work / f"{Path(base).name}.safetensors")
            scores.append(adapters.checker_of(file)(pairs)[:, [NEUTRAL, CONTRADICTED]].sum(1))
            print(f"{base}: AUC {measure(auc, groups, labels, scores[-1])}", flush=True)
    for base, own in zip(given.bases[1:], scores[1:], strict=True):
        gap = measure(
            lambda truth, new, old: auc(truth, new) - auc(truth, old), groups, labels, own, scores[0]
        )
        print(f"{base} over the first: {gap}")
