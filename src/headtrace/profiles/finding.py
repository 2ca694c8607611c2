"""Find the profile for a model and its prompt format: one made for them, or else one that carries over."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from headtrace.backends.engines import fingerprint_of
from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.protocols import LanguageModel
from headtrace.errors import ProfileError
from headtrace.profiles.folders import Standing, calibrate_command, standing_of, user_folder, warn_if_weak
from headtrace.profiles.profile import SHIPPED, SUMMARY_FILE, Profile, Summary
from headtrace.profiles.self_check import RELATED_FROM, likeness_to, misfit
from headtrace.prompts.prompt_format import PromptFormat


class NoProfileError(ProfileError):
    """No profile fits. Unlike a damaged one, this is mended by calibrating. `cause` is without advice."""

    cause = ""


def find_profile(model: LanguageModel, prompt_format: PromptFormat, folder: Path | None = None) -> Profile:
    """The profile in `folder`, or else the user's own, or else a shipped one. A misfit is refused."""
    weights, digest = fingerprint_of(model), prompt_format.digest()
    advice = f"Make one with: {calibrate_command(model, prompt_format)}"
    try:
        stored = {folder: Profile.load(folder)} if folder else _stored(user_folder(weights, digest))
    except ProfileError as error:
        raise ProfileError(f"{error} {advice}") from error
    problems = []
    for is_weak in (False, True):  # a trial gives way even to a profile that only carries over
        among = {
            path: own
            for path, own in stored.items()
            if (standing_of(own.summary) == Standing.WEAK) == is_weak
        }
        for path, profile in among.items():
            if profile.summary.weights.matches(weights) and profile.summary.prompt_format == digest:
                warn_if_weak(profile.summary, path)
                return profile
        for path, is_related in _candidates(model, weights, among):
            made_for = stored[path].summary
            if not (cause := misfit(model, prompt_format, stored[path], is_related)):
                warn_if_weak(made_for, path)
                return replace(stored[path], summary=_carried(made_for, model, weights, digest))
            other = "another prompt format" if made_for.weights.matches(weights) else "other weights"
            problems.append(
                f"The profile of {made_for.model} was made for {other}, and fails the self-check: {cause}."
            )
    problems += [
        f"The profile of {profile.summary.model} was made for other weights, which are not related to these."
        for profile in stored.values()
        if folder or profile.summary.model == model.name or _has_same_heads(profile, model)
    ]
    problem = problems[0] if problems else f"{model.name} has no profile."
    refusal = NoProfileError(f"{problem} {advice}")
    refusal.cause = problem
    raise refusal


def profile_to_update(model: LanguageModel, prompt_format: PromptFormat, out: Path | None) -> Profile:
    """The profile in `out`, or else the one that the model would use."""
    return find_profile(model, prompt_format, out if out and (out / SUMMARY_FILE).exists() else None)


def _stored(own: Path) -> dict[Path, Profile]:
    """In order of precedence. Only `own`, the folder of this very model, is refused if it cannot be read."""
    found = {}
    for path in [own, *sorted(own.parent.glob("*")), *sorted(SHIPPED.glob("*"))]:
        try:
            if path not in found and (path / SUMMARY_FILE).exists():
                found[path] = Profile.load(path)
        except ProfileError:
            if path == own:
                raise
    return dict(sorted(found.items(), key=lambda item: -standing_of(item[1].summary)))


def _has_same_heads(profile: Profile, model: LanguageModel) -> bool:
    names = set(map(str, model.heads))
    return len(profile.arrays["score.copy"]) == len(names) and names >= set(profile.summary.observed_heads)


def _candidates(
    model: LanguageModel, weights: Fingerprint, stored: dict[Path, Profile]
) -> Iterator[tuple[Path, bool]]:
    """The profiles that may carry over, nearest first, each with whether its weights are surely related."""
    same = [path for path, profile in stored.items() if profile.summary.weights.matches(weights)]
    yield from ((path, True) for path in same)
    others = {
        path: likeness_to(model, profile)
        for path, profile in stored.items()
        if path not in same and _has_same_heads(profile, model)
    }
    related = {path: found for path, found in others.items() if found and found >= RELATED_FROM}
    # Rounded, so that precedence decides between profiles of one checkpoint.
    yield from ((path, True) for path in sorted(related, key=lambda path: -round(related[path], 1)))
    yield from ((path, False) for path, found in others.items() if found is None)


def _carried(summary: Summary, model: LanguageModel, weights: Fingerprint, digest: str) -> Summary:
    calibration = {"carried_from": summary.model} | summary.calibration
    ours = {"model": model.name, "weights": weights, "prompt_format": digest, "calibration": calibration}
    return summary.model_copy(update=ours)
