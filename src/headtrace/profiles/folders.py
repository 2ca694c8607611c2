"""Where profiles are kept, and what to tell a user whose profile falls short."""

import logging
import shlex
from enum import IntEnum
from pathlib import Path

from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.protocols import LanguageModel
from headtrace.errors import ProfileError
from headtrace.jobs.runner import cache_folder
from headtrace.profiles.profile import Dial, Profile, Summary
from headtrace.prompts.prompt_format import PromptFormat

_WEAK_AUC, _FEW_ROWS, _FEW_ANSWERS = 0.8, 200, 500


class Standing(IntEnum):
    """Of two profiles that fit a model, the higher is used."""

    WEAK = 0
    QUICK = 1
    FULL = 2


def standing_of(summary: Summary) -> Standing:
    """A trial is weak whatever it scores, since its score rests on few rows too."""
    score, answers = summary.held_out.get("source AUC"), summary.claims.rows if summary.claims else {}
    # The small claim probe, which has one set of rows, is built to rest on few.
    has_trial_probe = len(answers) > 1 and sum(answers.values()) < _FEW_ANSWERS
    if score is None or score.value < _WEAK_AUC or has_trial_probe:
        return Standing.WEAK
    if summary.is_quick:
        return Standing.QUICK
    return Standing.WEAK if score.rows < _FEW_ROWS else Standing.FULL


def user_folder(weights: Fingerprint, format_digest: str) -> Path:
    """Where calibration keeps the profile of these weights and this prompt format."""
    return cache_folder() / "profiles" / f"{weights.signs}-{format_digest}"


def dial_of(profile: Profile, model: LanguageModel, prompt_format: PromptFormat) -> Dial:
    """The settings of `trust`, or an error with the command that fits them."""
    if profile.summary.dial is None:
        raise ProfileError(
            f"The profile of {model.name} has no settings for trust. Add them with: "
            + calibrate_command(model, prompt_format, " --only dial")
        )
    return profile.summary.dial


def warn_if_weak(summary: Summary, folder: Path) -> None:
    """It is used only where it is named, or where no other fits."""
    if standing_of(summary) == Standing.WEAK:
        logging.getLogger("headtrace").warning(
            "The profile in %s is weak: it rests on few rows, or scores badly. Calibrate with more scenes.",
            folder,
        )


def calibrate_command(model: LanguageModel, prompt_format: PromptFormat, options: str = "") -> str:
    """The command that makes this model's profile."""
    source = getattr(model.module, "name_or_path", "") if hasattr(model, "module") else model.name
    command = f"headtrace calibrate {shlex.quote(source) if source else 'MODEL_FOLDER'}{options}"
    if prompt_format.template is not None:
        command += " --template " + shlex.quote(prompt_format.template.replace("\n", "\\n"))
    in_memory = "For a model or tokenizer that was changed in memory: headtrace.calibrate(model, tokenizer)"
    return f"{command}\n{in_memory}"
