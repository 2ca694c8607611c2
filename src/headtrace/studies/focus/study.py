"""Run the study's parts, and write its folder."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from headtrace.errors import InputError, ProfileError
from headtrace.profiles.finding import find_profile
from headtrace.profiles.profile import Directions, Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.studies.focus.bench import Bench
from headtrace.studies.focus.contextual import heads, sparsity
from headtrace.studies.focus.gains import alignment, check_comparable, control
from headtrace.studies.focus.helmet import check_length, helmet
from headtrace.studies.focus.reweighting import reweight
from headtrace.studies.focus.sections import report_of
from headtrace.studies.focus.training import directions, train_directions
from headtrace.studies.report import (
    Report,
    check_same_run,
    digest_of,
    earlier_results,
    setting_of,
    write_report,
    write_results,
)

PARTS = ("heads", "sparsity", "reweight", "directions", "control", "helmet", "alignment")
_log = logging.getLogger("headtrace")


def run_study(
    bench: Bench,
    folder: Path,
    only: Sequence[str],
    tokens: int,
    task_rows: int | None = None,
    share: int = 1,
    against: dict[str, Any] | None = None,
    places: int = 1,
) -> Report:
    """results.json is written after each part, since a whole run is long."""
    if {"helmet", "alignment"} & set(only):
        check_length(bench, tokens)
    check_comparable(bench, against)
    parts: list[Callable[[Bench], Any]] = [heads, sparsity, reweight, directions]
    parts.append(partial(control, places=places))
    parts.append(partial(helmet, tokens=tokens, task_rows=task_rows, share=share))
    parts.append(partial(alignment, tokens=tokens, share=share, against=against))
    material = bench.material
    data: dict[str, Any] = {"limit": bench.limit, "passages": bench.passages, "rows": bench.rows}
    data["notes"] = material.notes
    if material.training:
        data["training"] = len(material.training)
    if bench.learn_among != "golds":
        data["learn_among"] = bench.learn_among
    setting = setting_of("focus", bench.model, material.questions + material.training, **data)
    long = {
        "tokens": tokens,
        "share": share,
        "tasks": {name: len(own) for name, (_, own) in material.tasks.items()},
    }
    of_parts = {
        "control": {"places": places},
        "helmet": long | {"task_rows": task_rows},
        "alignment": long | {"against": digest_of(against)},
    }
    options = {part: own for part, own in of_parts.items() if part in only}
    check_same_run(folder, setting, options)
    for name, part in zip(PARTS, parts, strict=True):
        if name in only:
            results = write_results(folder, setting, {name: part(bench)}, PARTS, options)
    if "directions" in only:
        _store_directions(bench, results["directions"]["best"], folder / "profile")
    return write_report(folder, report_of(results))


def alignment_in(folder: Path, only: Sequence[str]) -> dict[str, Any]:
    """The `alignment` part of another run, for the same part of this one to compare with."""
    if "alignment" not in only:
        raise InputError("--against is for the alignment part. Add it to --only.")
    if not (part := earlier_results(folder).get("alignment") if folder.is_dir() else None):
        raise InputError(f"{folder} has no alignment part. Run the other model with --only alignment first.")
    return part


def _store_directions(bench: Bench, best: dict[str, Any], folder: Path) -> None:
    """In a copy of the model's profile, which says what weights and prompt they were trained for."""
    try:
        profile = find_profile(bench.model, PromptFormat(bench.model.tokenizer))
    except ProfileError as error:
        _log.warning("The directions are not stored in a profile. %s", error)
        return
    trained, count, alpha = train_directions(bench), best["heads"], best["alpha"]
    names, rows = list(map(str, trained.heads[:count])), len(bench.training)
    stored = Directions(heads=names, alpha=alpha * best["is_clear"], rows=rows, alpha_alone=alpha)
    arrays = profile.arrays | {"directions": trained.vectors[:count].numpy()}
    Profile(profile.summary.model_copy(update={"directions": stored}), arrays).save(folder)
