"""What learning from a few of one's own labels does to the AUC on other rows of the same set. A run resumes.

python benchmarks/own_labels.py LABELLED_FILE [--labels 30 100 300] [--held-out N] [--draws N]
"""

import argparse
import random
from pathlib import Path

import numpy as np

from headtrace import Tracer
from headtrace.cli.console import progress_display
from headtrace.datasets.claim_loading import load_claim_rows
from headtrace.judge.probe import stacked
from headtrace.judge.support.weights import TUNED, general_weights
from headtrace.stats import auc, measure
from headtrace.training.recording import record_claims, rows_that_fit
from headtrace.training.stored_checker import stored_checkers
from headtrace.training.support.adapting import adapted
from headtrace.training.support.examples import examples_of


def faults(examples, combiner, probe):
    signs = (own.signs.with_probe(probe.scores(own.features)) for own in examples)
    fitted = combiner.probability(stacked([own.of_claim for own in signs]))
    return np.maximum(fitted, [own.least_fault for own in examples])


def labelled_claims(pipeline, file, count):
    """So many, with those of one source side by side."""
    rows, examples = rows_that_fit(pipeline.backend, load_claim_rows([file], limit=count)), []
    checkers, probes = stored_checkers(pipeline.checkers), pipeline.profile.origin_probes
    with progress_display() as progress:
        while rows and len(examples) < count:
            observed, rows = record_claims(pipeline.backend, rows[:20], progress, probes), rows[20:]
            examples += examples_of(observed, general_weights().locator, checkers)
    return examples


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[30, 100, 300])
    parser.add_argument("--held-out", type=int, default=200)
    parser.add_argument("--draws", type=int, default=5)
    given = parser.parse_args()
    default = Tracer.from_pretrained().pipeline
    every = labelled_claims(default, given.file, max(given.labels) + given.held_out)
    sources = {own.row.group for own in every[-given.held_out :]}
    pool, tests = ([own for own in every if (own.row.group in sources) == held] for held in (False, True))
    shipped = default.profile.claim_judge.combiners[TUNED], default.profile.claim_judge.probe
    groups, truth = [own.row.group for own in tests], np.array([own.is_faulty for own in tests])
    before = faults(tests, *shipped)
    print(f"Before, on {len(tests)} claims: {measure(auc, groups, truth, before)}")
    for count in (min(own, len(pool)) for own in given.labels):
        for draw in range(given.draws if count < len(pool) else 1):
            learned = adapted(random.Random(draw).sample(pool, count), *shipped)
            after = faults(tests, learned.combiner, learned.probe)
            change = measure(lambda y, new, old: auc(y, new) - auc(y, old), groups, truth, after, before)
            print(f"{count} labels: {change if learned.is_better else 'the old weights are kept'}")
