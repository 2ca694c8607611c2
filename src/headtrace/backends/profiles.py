"""Where profiles are kept, and what to tell a user whose profile falls short."""

import logging
import shlex
from pathlib import Path

from headtrace.backends.seams import LanguageModel
from headtrace.errors import ProfileError
from headtrace.jobs.runner import cache_folder
from headtrace.judge.profile import Dial, Profile, Summary, Weights
from headtrace.text.prompt_format import PromptFormat

_WEAK_AUC, _FEW_ROWS = 0.8, 200


def user_folder(weights: Weights, format_digest: str) -> Path:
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
    """A trial calibration stays in the cache and overrides a shipped profile, so it must not go unnoticed."""
    score = summary.held_out.get("source AUC")
    if score is None or score.value < _WEAK_AUC or (score.rows < _FEW_ROWS and not summary.is_quick):
        logging.getLogger("headtrace").warning(
            "The profile in %s is weak (held-out AUC %s), so do not rely on its verdicts. "
            "Calibrate again with more scenes, or delete it.",
            folder,
            f"{score.value:.2f} on {score.rows} rows" if score else "unknown",
        )


def calibrate_command(model: LanguageModel, prompt_format: PromptFormat, options: str = "") -> str:
    """The command that makes this model's profile."""
    source = getattr(model.module, "name_or_path", "") if hasattr(model, "module") else model.name
    command = f"headtrace calibrate {shlex.quote(source) if source else 'MODEL_FOLDER'}{options}"
    if prompt_format.template is not None:
        command += " --template " + shlex.quote(prompt_format.template.replace("\n", "\\n"))
    in_memory = "For a model or tokenizer that was changed in memory: headtrace.calibrate(model, tokenizer)"
    return f"{command}\n{in_memory}"
