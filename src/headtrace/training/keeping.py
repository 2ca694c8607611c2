"""Decide where a new profile goes. It never replaces a better one, and what it replaces is not lost."""

import hashlib
import shlex
from pathlib import Path
from typing import NamedTuple

from headtrace.atomic_files import check_writable, write_whole
from headtrace.backends.engines import backend_for, fingerprint_of
from headtrace.backends.protocols import LanguageModel
from headtrace.errors import ProfileError
from headtrace.jobs.runner import Progress, cache_folder
from headtrace.profiles.finding import NoProfileError, find_profile
from headtrace.profiles.folders import user_folder
from headtrace.profiles.profile import HEADS_FILE, SUMMARY_FILE, Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.training.comparison import compare


class Kept(NamedTuple):
    """Where the profile is, and what to tell its maker."""

    folder: Path
    account: list[str]


def writable_folder(model: LanguageModel, prompt_format: PromptFormat, out: Path | None) -> Path:
    """`out`, or else the model's own folder. Call it before the work too, to fail early."""
    check_writable(folder := out or user_folder(fingerprint_of(model), prompt_format.digest()))
    return folder


def keep(
    model: LanguageModel, prompt_format: PromptFormat, profile: Profile, out: Path | None, progress: Progress
) -> Kept:
    """In `out`. Without that, later runs find it by themselves only if it is no worse than the one in use."""
    folder, account = writable_folder(model, prompt_format, out), []
    if out:
        return install(profile, out)
    if (folder / SUMMARY_FILE).exists() and not _is_readable(folder):
        account = _copy_aside(folder)
        (folder / SUMMARY_FILE).unlink()
    try:
        in_use = find_profile(model, prompt_format)
    except NoProfileError:
        return Kept(folder, account + install(profile, folder).account)
    figures, shortfalls = compare(backend_for(model, prompt_format), profile, in_use, progress)
    if not shortfalls:
        account += [*figures, "The new profile is no worse, so later runs use it."]
        return Kept(folder, account + install(profile, folder).account)
    profile.save(spare := _spare_folder(profile.summary.model_dump_json().encode()))
    account += [*figures, f"Later runs do not use the new profile: {'; '.join(shortfalls)}."]
    return Kept(
        spare, [*account, f"To use it all the same, give profile= or: --profile {shlex.quote(str(spare))}"]
    )


def install(profile: Profile, folder: Path) -> Kept:
    """Save it there, after copying aside any profile that the folder holds."""
    account = _copy_aside(folder) if (folder / SUMMARY_FILE).exists() else []
    profile.save(folder)
    return Kept(folder, account)


def _is_readable(folder: Path) -> bool:
    try:
        Profile.load(folder)
    except ProfileError:
        return False
    return True


def _copy_aside(folder: Path) -> list[str]:
    try:
        files = {
            path.name: path.read_bytes()
            for path in (folder / HEADS_FILE, folder / SUMMARY_FILE)
            if path.exists()
        }
    except OSError as error:
        raise ProfileError(
            f"Cannot read {error.filename}: {error.strerror}. Move it away, or give another --out."
        ) from error
    spare = _spare_folder(b"".join(files.values()))
    for name, content in files.items():
        write_whole(spare / name, content)
    return [f"The profile that was in {folder} is kept in {spare}."]


def _spare_folder(content: bytes) -> Path:
    """Outside the folder of profiles, so that only its name finds it."""
    return cache_folder() / "spare-profiles" / hashlib.sha256(content).hexdigest()[:16]
