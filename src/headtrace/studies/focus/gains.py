"""The `control` and `alignment` parts: which heads, and which models, gain from focus directions."""

from collections.abc import Sequence
from itertools import chain, product
from typing import Any

import numpy as np

from headtrace.datasets.retrieval import has_answer
from headtrace.engine import Head, Job, Model, Prefix, Record
from headtrace.errors import InputError, PromptTooLongError
from headtrace.studies.focus.bench import SINK, Bench, unedited
from headtrace.studies.focus.helmet import check_length, task_contexts
from headtrace.studies.focus.reweighting import split_softmax
from headtrace.studies.focus.sharing import by_context
from headtrace.studies.focus.training import train_directions, train_with_control
from headtrace.studies.report import digest_of
from headtrace.studies.scores import difference, estimate

_ALPHAS = (0.2, 0.5)  # fixed beforehand: the poster's, and a stronger one
_SINK_ROWS = 8  # of each task; a share of attention varies far less than a score does


def control(bench: Bench, places: int = 1) -> dict[str, Any]:
    """Accuracy with directions on the contextual heads, and with directions trained alike on random ones.

    Each point has both changes from `unedited`, and the `lead` of the first. `ceilings` has what can be won
    when the gold passage is known. Each held-out question is asked with that passage in so many `places`,
    and scores its mean.
    """
    base, split, (ours, random) = _right(bench, places)
    answered = zip(bench.replies("Gold alone", bench.held_out, True), bench.held_out, strict=True)
    alone = [has_answer(reply.text, row.answers) for reply, row in answered]
    return {
        "random_heads": list(map(str, train_with_control(bench)[1].heads)),
        "places": places,
        "unedited": estimate(base),
        "ceilings": {
            "split softmax": difference(split, base),
            "gold alone": difference(alone, base),
            "lead": difference(split, alone),
        },
        "points": [
            {
                "alpha": alpha,
                "contextual": difference(own, base),
                "random": difference(other, base),
                "lead": difference(own, other),
            }
            for alpha, own, other in zip(_ALPHAS, ours, random, strict=True)
        ],
    }


def alignment(
    bench: Bench, tokens: int = 2048, share: int = 1, against: dict[str, Any] | None = None
) -> dict[str, Any]:
    """What the model gains from its directions, and its contextual heads' attention on the sink.

    The sink's share is taken at the prompt's last token, in each HELMET task, at a quarter, a half and all
    of `tokens`. The poster reads a wide spread between tasks as poor alignment. `against` is this part's
    result for another model, whose `lead` in gain is then given too.
    """
    check_length(bench, tokens)
    check_comparable(bench, against)
    base, _, (ours, _) = _right(bench)
    heads = train_directions(bench).heads
    measured = {
        "model": bench.model.name,
        "unedited": estimate(base),
        "gains": [difference(own, base) for own in ours],
        "sink": [_sink_by_task(bench, heads, tokens // part, share) for part in (4, 2, 1)],
    }
    changes = ours - base
    part = {
        "alphas": _ALPHAS,
        "questions": digest_of(bench.held_out),
        "changes": changes.astype(int).tolist(),
    }
    if against is None:
        return part | {"models": [measured], "lead": None}
    lead = list(map(difference, against["changes"], changes))
    return part | {"models": [measured, against["models"][0]], "lead": lead}


def check_comparable(bench: Bench, against: dict[str, Any] | None) -> None:
    """Refuse another model's result that cannot be paired with this one's."""
    if against is not None and against["questions"] != digest_of(bench.held_out):
        raise InputError(
            f"{against['models'][0]['model']} was asked other questions. Run both models with the same "
            "--data, --limit and --passages."
        )


def _right(bench: Bench, places: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[questions] unedited and with split softmax, and [contextual or random, alphas, questions]."""
    both = train_with_control(bench)
    settings = [unedited, split_softmax(bench, both[0].heads)]
    settings += [own.setting(len(own.heads), alpha, bench) for own, alpha in product(both, _ALPHAS)]
    rows = [
        row.among(row.distractors, number + 2 * place) if place else row  # two on, of the five usual places
        for number, row in enumerate(bench.held_out)
        for place in range(places)
    ]
    right = bench.accuracy("Comparing heads", rows, settings).reshape(len(settings), -1, places).mean(-1)
    return right[0], right[1], right[2:].reshape(2, len(_ALPHAS), -1)


def _sink_by_task(bench: Bench, heads: Sequence[Head], tokens: int, share: int) -> dict[str, Any]:
    tasks, record = {}, Record(heads, rows="last")
    for name in bench.material.tasks:
        try:
            cases = chain(*task_contexts(bench, name, tokens, min(_SINK_ROWS, bench.limit), share))
        except PromptTooLongError:
            continue  # the report counts the tasks at each length
        jobs = [[Job(case.prompt, record=record)] for case in cases]
        tasks[name] = estimate(by_context(bench.passes, f"The sink in {name}", jobs, _sink_share))
    return {"tokens": tokens, "tasks": tasks}


def _sink_share(model: Model, jobs: Sequence[Job], prefix: Prefix | None) -> float:
    (run,) = model.run_batch(jobs, prefix=prefix)
    assert run.recording is not None
    return float(run.recording.patterns[..., :SINK].sum(-1).mean())
