"""Find the profile that fits a model and its prompt format."""

import shlex
from pathlib import Path

from headtrace.batch.resumable import cache_folder
from headtrace.engine import Model
from headtrace.errors import ProfileError
from headtrace.mapping.identity import Weights, identify
from headtrace.mapping.profile import SUMMARY_FILE, Profile
from headtrace.text.prompt_format import PromptFormat

SHIPPED = Path(__file__).parent / "profiles"


def user_folder(weights: Weights, format_digest: str) -> Path:
    return cache_folder() / "profiles" / f"{weights.signs}-{format_digest}"


def find_profile(model: Model, prompt_format: PromptFormat, folder: Path | None = None) -> Profile:
    """The profile in `folder`, or else the user's own, or else a shipped one. A misfit is refused."""
    weights, digest = identify(model.module), prompt_format.digest()
    advice = f"Make one with: {_calibrate_command(model, prompt_format)}"
    own = user_folder(weights, digest)
    searched = [path for path in [own, *sorted(SHIPPED.glob("*"))] if (path / SUMMARY_FILE).exists()]
    problem = f"{model.name} has no profile" + (" for this template." if prompt_format.template else ".")
    for path in [folder] if folder else searched:
        try:
            profile = Profile.load(path)
        except ProfileError as error:
            raise ProfileError(f"{error} {advice}") from error
        made_for = profile.summary
        if made_for.weights.matches(weights):
            if made_for.prompt_format == digest:
                return profile
            problem = (
                f"The profile of {made_for.model} was made for another prompt format: the template, the chat "
                "template or the tokenizer differs."
            )
        elif folder or made_for.model == model.name:
            problem = f"The profile of {made_for.model} was made for other weights than those of this model."
    raise ProfileError(f"{problem} {advice}")


def _calibrate_command(model: Model, prompt_format: PromptFormat) -> str:
    source = getattr(model.module, "name_or_path", "")
    command = f"headtrace calibrate {shlex.quote(source) if source else 'MODEL_FOLDER'}"
    if prompt_format.template is not None:
        command += " --template " + shlex.quote(prompt_format.template.replace("\n", "\\n"))
    return (
        command
        + "\nFor a model or tokenizer that was changed in memory: headtrace.calibrate(model, tokenizer)"
    )
