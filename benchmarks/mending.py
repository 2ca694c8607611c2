"""How well answers are repaired, and their own citation markers judged. A run resumes.

python benchmarks/mending.py repair LABELLED_FILE [--sources N]
python benchmarks/mending.py markers XQUAD_FILE [--sources N]
"""

import argparse
import random
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from headtrace import Tracer
from headtrace.answering.repair.rounds import repaired
from headtrace.backends.engines import runner_for
from headtrace.datasets.claim_loading import load_claim_rows
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.evaluation.report import settings_of
from headtrace.stats import measure
from headtrace.training.stored_checker import stored_checkers

SPELLINGS = ("{} [{}].", "{} (Source {}).", "{} [doc {}].", "{}.[^{}]")


def outcome_of(row, draft, result):
    """The error is gone if a change took in its words. The rest is kept if no other claim was changed."""
    start, end, *_ = row.labels[0]
    others = [own.text for own in draft.claims() if own.end <= start or own.start >= end]
    changes = [own for own in result.repairs if own.start < end and start < own.end]
    is_gone = bool(changes) and not any(row.answer[start:end] in own.after for own in changes)
    return {
        "is_mended": is_gone and all(text in result.answer for text in others),
        "changes": [[own.kind, own.before, own.after] for own in result.repairs],
    }


def both_repairs(tracer, rows):
    for row in rows:
        check = partial(tracer.trace, row.question, row.documents)
        result = tracer.repair(row.question, row.documents, row.answer)
        draft = result.draft or result
        has_rewritten = any(own.after for own in result.repairs) or result.abstained
        removal = repaired(draft, check, None) if has_rewritten else result
        yield {"repair": outcome_of(row, draft, result), "removal alone": outcome_of(row, draft, removal)}


def repair(tracer, given):
    rows = [row for row in load_claim_rows([given.file], limit=given.sources) if row.has_fault]
    outcomes = list(run(tracer, both_repairs, rows))
    for way in outcomes[0]:
        share = measure(np.mean, [row.group for row in rows], [own[way]["is_mended"] for own in outcomes])
        print(f"{way}: the error is gone and the rest is kept in {share}, of {len(rows)} answers")
    changes = [change for own in outcomes for change in own["repair"]["changes"]]
    print(dict(Counter(kind for kind, _, _ in changes)))
    for kind, before, after in changes:  # only these can have added a fault, and a reader must judge that
        print(f"{kind}: {before!r} -> {after!r}\n" * bool(after), end="")


def judged_markers(tracer, rows):
    """A third of the markers name another document, or one that does not exist."""
    for row in rows:
        rng, holders = random.Random(row.question), {place.document + 1 for place in row.evidence}
        wrong = [number for number in range(1, len(row.documents) + 2) if number not in holders]
        number = rng.choice(wrong) if rng.random() < 1 / 3 else min(holders)
        answer = rng.choice(SPELLINGS).format(row.answer.rstrip("."), number)
        claims = tracer.trace(row.question, row.documents, answer).claims()
        said = [marker.is_right for claim in claims for marker in claim.markers]
        yield [said == [number in holders], (number <= len(row.documents)) == (number in holders)]


def markers(tracer, given):
    rows = [row for row in load_origin_rows([given.file], task="citations", split="test") if row.evidence]
    rows = rows[:: max(len(rows) // given.sources, 1)][: given.sources]
    for name, own in zip(
        ("headtrace", "whether the document exists"), np.transpose(list(run(tracer, judged_markers, rows))),
        strict=True,
    ):  # fmt: skip
        print(
            f"{name}: right on {measure(np.mean, [row.group for row in rows], own)}, of {len(rows)} markers"
        )


def run(tracer, work, rows):
    return runner_for(tracer.model).run("", partial(work, tracer), rows, repr, settings_of(tracer.pipeline))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["repair", "markers"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--sources", type=int, default=100)
    arguments = parser.parse_args()
    default = Tracer.from_pretrained()
    default.pipeline.checkers = stored_checkers(default.pipeline.checkers)
    {"repair": repair, "markers": markers}[arguments.measure](default, arguments)
