"""Choose the generator's profile by name and shape before it loads, and prove the choice once it runs."""

import shlex
from pathlib import Path

import numpy as np

from headtrace.errors import ProfileError
from headtrace.heads import as_heads
from headtrace.jobs.runner import cache_folder
from headtrace.profiles.folders import standing_of
from headtrace.profiles.profile import SHIPPED, SUMMARY_FILE, Profile
from headtrace.profiles.signature import likeness

# Higher than for a local model, since no self-check follows here.
_SAME_FROM = 0.9


def profile_for(name: str, layers: int, heads: int, folder: Path | None = None) -> Profile:
    """The profile in `folder`, or else the user's own or a shipped one. That of the same name comes first."""
    places = (cache_folder() / "profiles", SHIPPED)
    found = [file.parent for place in places for file in sorted(place.glob(f"*/{SUMMARY_FILE}"))]
    try:
        stored = [Profile.load(path) for path in ([folder] if folder else found)]
    except ProfileError as error:  # it may be this model's, and another would then judge in its place
        raise ProfileError(f"{error} Move it away, or name a profile in the plug-in's options.") from error
    fitting = [
        profile
        for profile in stored
        if "signature" in profile.arrays
        and len(profile.arrays["score.copy"]) == layers * heads
        and all(
            head.layer < layers and head.index < heads for head in as_heads(profile.summary.observed_heads)
        )
    ]
    if not fitting:
        raise ProfileError(f"{name} has no profile{f' in {folder}' if folder else ''}. {_advice(name)}")
    return max(fitting, key=lambda own: (_short(own.summary.model) == _short(name), standing_of(own.summary)))


def check_signature(name: str, profile: Profile, signature: np.ndarray) -> None:
    """This also fails where the plug-in misreads an attention backend."""
    if not (found := likeness(signature, profile.arrays["signature"])) >= _SAME_FROM:
        raise ProfileError(
            f"The heads of {name} do not behave as in the profile of {profile.summary.model}: their "
            f"likeness is {found:.2f}, and {_SAME_FROM} is needed. {_advice(name)}"
        )


def _short(name: str) -> str:
    """Offline, vLLM gives a folder of the hub's cache in place of a model's name."""
    return Path(name.partition("/snapshots/")[0].replace("--", "/")).name


def _advice(name: str) -> str:
    return f"Make one with: headtrace calibrate {shlex.quote(name)}"
