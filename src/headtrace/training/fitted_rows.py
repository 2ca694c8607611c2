"""Remember which of a user's rows a profile was fitted on, so that it is never measured on them."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace

from headtrace.datasets.rows import LabelledRow
from headtrace.errors import InputError
from headtrace.profiles.profile import Profile

_KEY = "fitted_on"


def noting_fitted(profile: Profile, rows: Sequence[LabelledRow]) -> Profile:
    """The profile keeps a digest of each group of rows, and none of their text."""
    if not rows:
        return profile
    calibration = profile.summary.calibration | {
        _KEY: " ".join(sorted({*_noted(profile), *map(_digest, rows)}))
    }
    return replace(profile, summary=profile.summary.model_copy(update={"calibration": calibration}))


def unseen_rows(profile: Profile, rows: Sequence[LabelledRow]) -> list[LabelledRow]:
    """Those that share no group with what the profile was fitted on."""
    noted = _noted(profile)
    kept = [row for row in rows if _digest(row) not in noted]
    if not kept:
        raise InputError(
            "The profile was fitted on all of these rows, so their figures would flatter it. Give other "
            "rows, or calibrate with --split dev and measure with --split test."
        )
    if count := len(rows) - len(kept):
        logging.getLogger("headtrace").warning(
            "The profile was fitted on %d of the rows, which are left out.", count
        )
    return kept


def _noted(profile: Profile) -> set[str]:
    return set(str(profile.summary.calibration.get(_KEY, "")).split())


def _digest(row: LabelledRow) -> str:
    return hashlib.sha256(row.group.encode(errors="replace")).hexdigest()[:12]
