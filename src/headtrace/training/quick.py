"""The small calibration that runs by itself where a model has no profile."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from headtrace.atomic_files import check_writable
from headtrace.backends.engines import backend_for, fingerprint_of
from headtrace.backends.protocols import LanguageModel
from headtrace.jobs.runner import Progress
from headtrace.judge.origin.examples import examples_of
from headtrace.profiles.finding import NoProfileError, find_profile
from headtrace.profiles.folders import user_folder
from headtrace.profiles.profile import PRIORS, SUMMARY_FILE, Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.training import budget
from headtrace.training.origin.calibration import fit_profile, with_dial
from headtrace.training.origin.closed_book import closed_book_answers
from headtrace.training.recording import record_origins

_STEPS = (budget.ORIGINS, budget.RECALL, budget.DIAL)
_REPORT_SECONDS = 20
_log = logging.getLogger("headtrace")


def found_or_calibrated(model: LanguageModel, prompt_format: PromptFormat) -> Profile:
    """The model's profile. If it has none, say why and make one, which is kept."""
    try:
        return find_profile(model, prompt_format)
    except NoProfileError as missing:
        cause = missing.cause
    weights = fingerprint_of(model)
    # Beside the model's own folder, so that a full profile takes precedence and is never overwritten.
    folder = Path(f"{user_folder(weights, prompt_format.digest())}-quick-{sum(weights.sizes):.4g}")
    check_writable(folder)
    _log.warning(
        "%s Calibrating now, on at most 20,000 tokens. This happens once, and resumes if it is stopped. "
        "calibrate=False or --no-calibrate turns it off.", cause,
    )  # fmt: skip
    stale = _stamp(folder)
    with FileLock(f"{folder}.lock"):
        if _stamp(folder) == stale:  # or else another process has just made it
            quick_profile(model, prompt_format, _Estimate()).save(folder)
    _log.warning("The profile is kept in %s.", folder)
    return find_profile(model, prompt_format, folder)


def quick_profile(model: LanguageModel, prompt_format: PromptFormat, progress: Progress) -> Profile:
    """Heads, probes, thresholds and the dial, from few rows. Progress counts tokens."""
    prompt_format = replace(prompt_format, system=None)  # a profile serves every system prompt
    backend = backend_for(model, prompt_format, model.heads)
    plan, steps = budget.plan_for(backend), [_step(progress, at) for at in range(len(_STEPS))]
    rows = [row for scene in plan.scenes for row in scene]
    examples = examples_of(rows, [found for found, _ in record_origins(backend, rows, steps[0])])
    recalled = closed_book_answers(backend, plan.questions, steps[1])
    made = {"method": "attention", "size": "quick", "scenes": len(plan.scenes), "built_in_rows": len(rows)}
    profile = fit_profile(backend, examples, recalled, made, priors=Profile.load(PRIORS).summary.probes)
    return with_dial(model, prompt_format, profile, plan.dial_cases, steps[2])


def _stamp(folder: Path) -> int | None:
    return (folder / SUMMARY_FILE).stat().st_mtime_ns if (folder / SUMMARY_FILE).exists() else None


def _step(progress: Progress, number: int) -> Progress:
    """Reports one step's rows as their share of all the tokens."""
    furthest = 0.0

    def report(_: str, done: int, total: int) -> None:
        nonlocal furthest
        furthest = max(furthest, done / total)  # the dial counts its rows twice
        progress("Calibrating", sum(_STEPS[:number]) + int(furthest * _STEPS[number]), sum(_STEPS))

    return report


class _Estimate:
    """A `Progress` for the log: the share that is done and the time left, at once and then now and again."""

    def __init__(self) -> None:
        self._started, self._reported = time.monotonic(), float("-inf")

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if not done:
            self._started = now
        elif done < total and now > self._reported + _REPORT_SECONDS:
            self._reported, left = now, (now - self._started) * (total - done) / done
            shown = f"{left / 60:.0f} minutes" if left > 100 else f"{left:.0f} seconds"
            _log.warning("%s: %d%% done, about %s left.", stage, 100 * done / total, shown)
