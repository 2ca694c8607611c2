"""What 8-bit products change, against float32. A run resumes.

python benchmarks/precision.py flags RAGTRUTH_FILE ... [--sources N]
python benchmarks/precision.py answers XQUAD_FILE [--sources N]
"""

import argparse
import logging
from functools import partial
from pathlib import Path

import numpy as np

from headtrace import Tracer
from headtrace.backends.engines import runner_for
from headtrace.datasets.claim_loading import load_claim_rows
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.evaluation.claims import judged_rows
from headtrace.jobs.runner import no_progress
from headtrace.stats import auc, measure, paired_change
from headtrace.text.words import contains_words
from headtrace.training.stored_checker import stored_checkers

DTYPES = ("int8", "float32")


def judged(rows, dtype):
    """This shares its stored work with `headtrace eval`."""
    pipeline = Tracer.from_pretrained(device="cpu", dtype=dtype).pipeline
    pipeline.checkers = stored_checkers(pipeline.checkers)
    for _, _, verdicts in judged_rows(pipeline, rows, no_progress):
        yield verdicts.risk, [[own.is_flagged, own.p_supported] for own in verdicts.claims]


def answered(tracer, rows):
    return [tracer.ask(row.question, row.documents, 32, check=False).answer for row in rows]


def stored_answers(rows, dtype):
    tracer = Tracer.from_pretrained(device="cpu", dtype=dtype)
    profile = tracer.pipeline.profile.summary.model_dump_json()
    return runner_for(tracer.model).run("", partial(answered, tracer), rows, repr, profile)


def flags(given):
    rows = load_claim_rows(given.files, limit=given.sources)
    rounded, exact = (list(judged(rows, dtype)) for dtype in DTYPES)
    groups = [row.group for row, (_, claims) in zip(rows, exact, strict=True) for _ in claims]
    ours, theirs = (np.array([claim for _, claims in side for claim in claims]) for side in (rounded, exact))
    print(f"The same flag, of {len(groups)} claims: {measure(np.mean, groups, ours[:, 0] == theirs[:, 0])}")
    print(f"Mean change in p_supported: {np.abs(ours - theirs)[:, 1].mean():.4f}")
    risks = ([risk for risk, _ in side] for side in (rounded, exact))
    labels, sources = [row.has_fault for row in rows], [row.group for row in rows]
    change = measure(lambda truth, own, other: auc(truth, own) - auc(truth, other), sources, labels, *risks)
    print(f"Change in AUC, on {len(rows)} answers: {change.value:+} ({change.low:+} to {change.high:+})")


def answers(given):
    loaded = load_origin_rows(given.files, task="citations", split="test")
    rows = [row for row in loaded if row.labels[0].stated]
    rows = rows[:: max(len(rows) // given.sources, 1)][: given.sources]
    gold = [row.answer[row.labels[0].start : row.labels[0].end] for row in rows]
    rounded, exact = (list(map(contains_words, stored_answers(rows, dtype), gold)) for dtype in DTYPES)
    print(f"Right, of {len(rows)}: int8 {np.mean(rounded):.3f}, float32 {np.mean(exact):.3f}")
    print(f"Change: {paired_change(rounded, exact)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["flags", "answers"])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--sources", type=int, default=8)
    arguments = parser.parse_args()
    logging.getLogger("headtrace").setLevel(logging.ERROR)  # some answers stop at the limit
    {"flags": flags, "answers": answers}[arguments.measure](arguments)
