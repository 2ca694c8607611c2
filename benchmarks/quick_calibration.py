"""The calibration of a first call beside a model's shipped, full one, on the same real rows.

python benchmarks/quick_calibration.py MODEL xquad.en.json nq-swap.parquet
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from headtrace.backends.local.backend import LocalBackend
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.engine import Model
from headtrace.evaluation.outcomes import outcome_of
from headtrace.heads import as_heads
from headtrace.jobs.runner import no_progress
from headtrace.judge.origin.features import OriginFeatures
from headtrace.profiles.finding import find_profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.stats import auc, measure
from headtrace.training.quick import quick_profile
from headtrace.training.recording import record_origins


def counted_quick_profile(model, prompt_format):
    """Made with an empty cache, so that every token is counted."""
    read, started = [], time.process_time()
    embeddings = model.module.get_input_embeddings()
    with (
        tempfile.TemporaryDirectory() as cache,
        patch.dict(os.environ, HEADTRACE_CACHE=cache),
        embeddings.register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel())),
    ):
        profile = quick_profile(model, prompt_format, no_progress)
        print(f"Quick: {sum(read):,} tokens with padding, {time.process_time() - started:.0f} CPU seconds")
        return profile


def outcomes(model, profile, recorded):
    """From spans alone: the claim check would hide some of the difference."""
    own, judge = list(map(model.heads.index, as_heads(profile.summary.observed_heads))), profile.judge("")
    for row, features in recorded:
        result = judge.origins(OriginFeatures(features.sample, features.pooled.of_heads(own)))
        yield outcome_of(row, features, result, None)


def compare(name, metric, full, quick, value):
    groups, stated = np.array([case.row.group for case in full]), np.array([case.stated for case in full])
    ours, theirs = (np.array([value(case, "headtrace") for case in cases]) for cases in (quick, full))
    plain = metric(stated, np.array([value(case, "string search") for case in full]))
    change = measure(lambda truth, a, b: metric(truth, a) - metric(truth, b), groups, stated, ours, theirs)
    both = [measure(metric, groups, stated, values) for values in (theirs, ours)]
    print(f"{name}, {len(full)} rows: full {both[0]}, quick {both[1]}, change {change}, search {plain:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--dtype", default="bfloat16")
    given = parser.parse_args()
    model = Model.from_pretrained(given.model, dtype=given.dtype)
    prompt_format = PromptFormat(model.tokenizer)
    profiles = find_profile(model, prompt_format), counted_quick_profile(model, prompt_format)
    backend = LocalBackend(model, prompt_format, model.heads)
    for task, limit, metric, value in (
        ("verdicts", 100, auc, lambda case, method: case.scores[method]),
        ("citations", 200, lambda _, right: right.mean(), lambda case, method: case.cited_gold[method]),
    ):
        rows = load_origin_rows(given.data, task=task, split="test", limit=limit)
        found = record_origins(backend, rows, no_progress)
        recorded = [(row, features) for row, (features, _) in zip(rows, found, strict=True)]
        compare(task, metric, *(list(outcomes(model, own, recorded)) for own in profiles), value)


if __name__ == "__main__":
    main()
