"""Run the study's parts, and write its folder."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from headtrace.errors import InputError, ProfileError
from headtrace.judge.profile import Directions
from headtrace.studies.focus.bench import Bench
from headtrace.studies.focus.contextual import heads
from headtrace.studies.focus.helmet import check_length, helmet
from headtrace.studies.focus.reweighting import reweight
from headtrace.studies.focus.sections import report_of
from headtrace.studies.focus.training import directions, train_directions
from headtrace.studies.report import Report, earlier_results, setting_of, write_report, write_results
from headtrace.text.prompt_format import PromptFormat
from headtrace.training.finding import find_profile

PARTS = ("heads", "reweight", "directions", "helmet")
_log = logging.getLogger("headtrace")


def run_study(
    bench: Bench, folder: Path, only: Sequence[str], tokens: int, task_rows: int | None = None
) -> Report:
    """results.json is written after each part, since a whole run is long."""
    if "helmet" in only:
        check_length(bench, tokens)
    sized_helmet = partial(helmet, tokens=tokens, task_rows=task_rows)
    parts: list[Callable[[Bench], Any]] = [heads, reweight, directions, sized_helmet]
    data = {"limit": bench.limit, "passages": bench.passages, "rows": bench.rows}
    setting = setting_of("focus", bench.model, bench.material.questions, **data, notes=bench.material.notes)
    if "helmet" in only and earlier_results(folder).get("helmet", {}).get("tokens", tokens) != tokens:
        raise InputError(f"{folder} has HELMET results for another length. Give each length its own --out.")
    for name, part in zip(PARTS, parts, strict=True):
        if name in only:
            results = write_results(folder, setting, {name: part(bench)}, PARTS)
    if "directions" in only:
        _store_directions(bench, results["directions"]["chosen"], folder / "profile")
    return write_report(folder, report_of(results))


def _store_directions(bench: Bench, chosen: dict[str, Any], folder: Path) -> None:
    """In a copy of the model's profile, so that a study never changes what `ask` does unasked."""
    try:
        profile = find_profile(bench.model, PromptFormat(bench.model.tokenizer))
    except ProfileError as error:
        _log.warning("The directions are not stored in a profile. %s", error)
        return
    trained, count = train_directions(bench), chosen["heads"]
    names = list(map(str, trained.heads[:count]))
    stored = Directions(heads=names, alpha=chosen["alpha"], rows=len(bench.training))
    summary = profile.summary.model_copy(update={"directions": stored})
    arrays = profile.arrays | {"directions": trained.vectors[:count].numpy()}
    replace(profile, summary=summary, arrays=arrays).save(folder)
    _log.warning("To use the directions in ask, add: --focus --profile %s", folder)
