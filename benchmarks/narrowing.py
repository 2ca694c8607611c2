"""What the check loses where the documents pass the window, and it has to choose passages. A run resumes.

python benchmarks/narrowing.py LABELLED_FILE FILLER_FILE [--sources N]

Each answer is checked on its own documents, and again with those hidden among the documents of FILLER_FILE.
"""

import argparse
import logging
import random
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from headtrace import Tracer
from headtrace.backends.engines import runner_for
from headtrace.datasets.claim_loading import load_claim_rows
from headtrace.evaluation.report import settings_of
from headtrace.stats import auc, measure

FILLER_CHARACTERS = 80_000  # over twice the default model's window


def risks(tracer, filler, rows):
    for row in rows:
        at = random.Random(row.group).randrange(len(filler))
        hidden = [*filler[:at], *row.documents, *filler[at:]]
        yield [
            tracer.trace(row.question, own, row.answer, top_k="auto").risk for own in (row.documents, hidden)
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("filler", type=Path)
    parser.add_argument("--sources", type=int, default=30)
    given = parser.parse_args()
    logging.getLogger("headtrace").setLevel(logging.ERROR)  # each narrowing warns
    default, labelled = Tracer.from_pretrained(), load_claim_rows([given.file], limit=given.sources)
    others = list(dict.fromkeys(own for row in load_claim_rows([given.filler]) for own in row.documents))
    others = others[: np.searchsorted(list(accumulate(len(own.text) for own in others)), FILLER_CHARACTERS)]
    work, settings = partial(risks, default, others), [settings_of(default.pipeline), repr(others)]
    whole, narrowed = np.transpose(list(runner_for(default.model).run("", work, labelled, repr, settings)))
    groups, labels = [row.group for row in labelled], [row.has_fault for row in labelled]
    change = measure(
        lambda truth, new, old: auc(truth, new) - auc(truth, old), groups, labels, narrowed, whole
    )
    print(f"{len(labelled)} answers: AUC {measure(auc, groups, labels, whole)}, changed by {change}")
