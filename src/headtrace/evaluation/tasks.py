"""The tasks of `headtrace eval`. To add one, add a line to `TASKS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from headtrace.answering.pipeline import Pipeline
from headtrace.datasets.answerable import load_answerable_rows
from headtrace.datasets.claim_loading import has_claim_labels, load_claim_rows
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.datasets.retrieval import Retrieval, load_retrievals, with_passages
from headtrace.datasets.rows import LabelledRow, Split, in_split
from headtrace.datasets.steering import steering_questions
from headtrace.errors import InputError
from headtrace.evaluation.claims import evaluate_claims
from headtrace.evaluation.diagnosis import evaluate_diagnosis
from headtrace.evaluation.focusing import evaluate_focus, evaluate_rerank
from headtrace.evaluation.long_answers import evaluate_unsupported
from headtrace.evaluation.origins import evaluate_origins
from headtrace.evaluation.report import Report
from headtrace.evaluation.steering import evaluate_steering
from headtrace.jobs.runner import Progress
from headtrace.logs.columns import Columns
from headtrace.training.fitted_rows import unseen_rows


@dataclass(frozen=True)
class Selection:
    """Which rows to measure on, as the command's options say."""

    paths: Sequence[Path]
    split: Split = "all"
    limit: int | None = None
    columns: Columns | None = None
    passages: int = 6
    compare: int = 0
    false_alarms: float | None = None


class EvalTask(NamedTuple):
    """Rows are loaded apart, so that a bad file fails before the model loads."""

    load: Callable[[Selection], Any]
    measure: Callable[..., Report]  # of a pipeline, those rows, and a report of progress
    takes: tuple[str, ...] = ()  # fields of the selection that `measure` needs too


def _origins(task: str, chosen: Selection) -> list[LabelledRow]:
    return load_origin_rows(
        chosen.paths, task=task, split=chosen.split, limit=chosen.limit, columns=chosen.columns
    )


def _claims(chosen: Selection) -> list[LabelledRow]:
    return load_claim_rows(chosen.paths, split=chosen.split, limit=chosen.limit, columns=chosen.columns)


def _cited_claims(chosen: Selection) -> list[LabelledRow]:
    if rows := [row for row in _claims(chosen) if row.evidence and not row.has_fault]:
        return rows
    raise InputError("No supported claim names its evidence. Add some, or leave out --task citations.")


def _retrievals(chosen: Selection) -> list[Retrieval]:
    rows = [row for row in load_retrievals(chosen.paths) if in_split(chosen.split, row.question)]
    if len(rows := with_passages(rows[: chosen.limit], chosen.passages)) < 2:
        raise InputError("The wrong-question control needs two rows or more. Give more rows.")
    return rows


TASKS = {
    "all": EvalTask(partial(_origins, "all"), evaluate_origins),
    "verdicts": EvalTask(partial(_origins, "verdicts"), evaluate_origins),
    "citations": EvalTask(partial(_origins, "citations"), evaluate_origins),
    "claims": EvalTask(_claims, evaluate_claims, ("false_alarms",)),
    "diagnosis": EvalTask(
        lambda chosen: load_answerable_rows(chosen.paths, chosen.split, chosen.limit), evaluate_diagnosis
    ),
    "steering": EvalTask(
        lambda chosen: steering_questions(chosen.paths, chosen.split), evaluate_steering, ("limit", "compare")
    ),
    "focus": EvalTask(_retrievals, evaluate_focus),
    "rerank": EvalTask(_retrievals, evaluate_rerank),
    "unsupported": EvalTask(_claims, evaluate_unsupported),
}
_ON_LABELLED_CLAIMS = {"all": TASKS["claims"], "citations": EvalTask(_cited_claims, evaluate_claims)}


def prepare_task(name: str, chosen: Selection) -> Callable[[Pipeline, Progress], Report]:
    """Load a task's rows, and return what measures them."""
    if name not in TASKS:
        raise InputError(f"There is no task {name!r}. Give one of: {', '.join(TASKS)}.")
    is_on_claims = name in _ON_LABELLED_CLAIMS and any(map(has_claim_labels, chosen.paths))
    task = (_ON_LABELLED_CLAIMS if is_on_claims else TASKS)[name]
    if chosen.compare and "compare" not in task.takes:
        raise InputError("--compare is for steering. Add --task steering, or leave it out.")
    if chosen.false_alarms is not None and "false_alarms" not in task.takes:
        raise InputError("--false-alarms needs rows that label claims. Give those, or leave it out.")
    rows, options = task.load(chosen), {field: getattr(chosen, field) for field in task.takes}

    def measured(pipeline: Pipeline, progress: Progress) -> Report:
        is_labelled = (
            isinstance(rows, list) and rows and isinstance(rows[0], LabelledRow)
        )  # as calibration's are
        return task.measure(
            pipeline, unseen_rows(pipeline.profile, rows) if is_labelled else rows, progress, **options
        )

    return measured
