"""Claims read the heads through a few of the profile's mixes. Without origins, only those are sent."""

from dataclasses import replace

import numpy as np

from headtrace.judge.judging import Judge
from headtrace.judge.origin.pooling import ASKING_VIEWS
from headtrace.judge.support.inputs import POINTERS
from headtrace.profiles.profile import Profile

_MIXES = (*POINTERS, *ASKING_VIEWS)  # for evidence, and for relevance and the diagnosis


def claim_mixes(profile: Profile) -> list[list[float]]:
    """[mixes, observed heads]."""
    return [profile.origin_probes.mixes[name].tolist() for name in _MIXES]


def judging_mixes(judge: Judge) -> Judge:
    """The same judge, for an observation that has those mixes in place of heads."""
    probes = replace(judge.origin_probes, mixes=dict(zip(_MIXES, np.eye(len(_MIXES)), strict=True)))
    return replace(judge, origin_probes=probes, tells_origins=False)
