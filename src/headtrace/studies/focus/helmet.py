"""The `helmet` part: focus directions on long-context tasks (HELMET, arXiv 2410.02694)."""

import random
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from headtrace.engine import Edit, Job
from headtrace.engine.rows import Rows
from headtrace.errors import InputError
from headtrace.studies.focus.bench import Bench
from headtrace.studies.focus.long_prompts import NEW_TOKENS, Posed, contexts
from headtrace.studies.focus.sharing import replies_by_setting
from headtrace.studies.focus.training import train_with_control
from headtrace.studies.scores import difference, estimate, plain

_ALPHA = 0.2  # the poster's, in either sign
_CHOICE_TOKENS = 2
_AS_GIVEN = " > ".join(map(str, range(1, 11)))  # a ranking that reads nothing


def helmet(bench: Bench, tokens: int = 2048, task_rows: int | None = None, share: int = 1) -> dict[str, Any]:
    """Each task's score at the baseline and in the poster's four settings, with `tokens` of context.

    A task gets `task_rows`, by default a quarter of the bench's limit. Up to `share` of them are asked of
    one context, which is then read once. Questions that the directions were trained on are left out.
    A last setting is the control: directions that were trained alike on random heads.
    `average` is over categories, each the mean of its tasks, and `changes` over all rows alike.
    """
    check_length(bench, tokens)
    settings = _settings(bench)

    def changes(scores: np.ndarray) -> dict[str, Any]:
        return {
            name: difference(own, scores[0]) for name, own in list(zip(settings, scores, strict=True))[1:]
        }

    tasks = []
    by_category: dict[str, list[np.ndarray]] = {}
    for name, (category, rows) in bench.material.tasks.items():
        groups = task_contexts(bench, name, tokens, task_rows or bench.swept, share)
        cases, metrics = list(chain(*groups)), sorted({row.metric for row in rows})
        jobs = [
            [Job(case.prompt, edits=own(bench.acting(case.prompt))) for own in settings.values()]
            for case in cases
        ]
        new_tokens = _CHOICE_TOKENS if metrics == ["choice"] else NEW_TOKENS[category]
        is_list = any(row.metric == "recall" and len(row.answers) > 1 for row in rows)
        said = zip(cases, replies_by_setting(bench.passes, name, jobs, new_tokens, not is_list), strict=True)
        scores = np.array([list(map(case.score, own)) for case, own in said], dtype=float).T
        by_category.setdefault(category, []).append(scores)
        tasks.append(
            {
                "task": name,
                "category": category,
                "metric": ", ".join(metrics),
                "rows": len(cases),
                "contexts": len(groups),
                "cut": sum(case.is_cut for case in cases),
                "mean_tokens": round(np.mean([len(case.prompt.ids) for case in cases])),
                "scores": dict(zip(settings, map(estimate, scores), strict=True)),
                "changes": changes(scores),
            }
        )
        if category == "rerank":
            tasks[-1]["as_given"] = estimate([case.score(_AS_GIVEN) for case in cases])
    average = np.mean([np.mean([own.mean(1) for own in found], 0) for found in by_category.values()], 0)
    return {
        "tokens": tokens,
        "tasks": tasks,
        "average": dict(zip(settings, plain(average), strict=True)),
        "changes": changes(np.concatenate(list(chain(*by_category.values())), 1)),
    }


def _settings(bench: Bench) -> dict[str, Callable[[Rows], list[Edit]]]:
    trained, control = train_with_control(bench)
    posters = {
        f"{count} heads, {alpha:+g}": partial(trained.edits, count, alpha)
        for alpha in (-_ALPHA, _ALPHA)
        for count in trained.counts
    }
    name = f"{len(control.heads)} random heads, {_ALPHA:+g}"
    return {"baseline": lambda _: [], **posters, name: partial(control.edits, len(control.heads), _ALPHA)}


def task_contexts(bench: Bench, name: str, tokens: int, count: int, share: int) -> list[list[Posed]]:
    """`count` of a task's rows, by context. HELMET repeats a question at several depths; it counts once."""
    (category, rows), seen = bench.material.tasks[name], {row.question for row in bench.training}
    unseen = {(row.question, row.answers): at for at, row in enumerate(rows) if row.question not in seen}
    if not unseen:
        raise InputError(f"Every question of {name} is left out, or trained on. Give it more rows.")
    if count < 1 or share < 1:
        raise InputError("Give each task 1 or more rows, and each context 1 or more questions.")
    order = random.Random(0).sample(list(unseen.values()), len(unseen))
    if category == "long-qa" and share > 1:  # take whole documents, so that there is something to share
        places = {rows[at].pieces: place for place, at in enumerate(order)}
        order.sort(key=lambda at: places[rows[at].pieces])
    return contexts(bench.model.tokenizer, category, rows, order[:count], tokens, share)


def check_length(bench: Bench, tokens: int) -> None:
    """Refuse a context that is longer than the model's window."""
    if bench.model.window and tokens > bench.model.window:
        raise InputError(
            f"{tokens} tokens pass the window of {bench.model.name}. Give {bench.model.window} or fewer."
        )
