"""Everything learned about one model, and its files: profile.json beside heads.safetensors."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors.numpy import load, save

from headtrace.atomic_files import write_whole
from headtrace.backends.backend import Backend
from headtrace.backends.fingerprint import Fingerprint
from headtrace.errors import ProfileError
from headtrace.heads import as_heads
from headtrace.judge.checker import CheckerSource
from headtrace.judge.chooser import Chooser
from headtrace.judge.judging import Judge
from headtrace.judge.origin.features import Mixes
from headtrace.judge.origin.probes import OriginProbes, Thresholds
from headtrace.judge.probe import Probe
from headtrace.judge.support.verdicts import ClaimJudge
from headtrace.judge.support.weights import ClaimProbe, ClaimSettings, general_weights
from headtrace.stats import Score

# Format 3 is the same without a combiner for our checker, 2 without a chooser, and 1 without a claim probe.
FORMAT_VERSION = 4
SUMMARY_FILE, HEADS_FILE = "profile.json", "heads.safetensors"
SHIPPED = Path(__file__).with_name("shipped")
PRIORS = SHIPPED / "SmolLM2-360M-Instruct"  # its small regressions differ little from another model's
_COPYING_HEADS = 4
_Backend = TypeVar("_Backend", bound=Backend)


class Dial(BaseModel):
    """The settings of `trust`, at strength 1."""

    heads: list[str]  # they point at the documents' answer; all are among the observed heads
    conflict_from: float = 0.1  # how likely a conflict must be for a span to be taken from the documents
    confidence_from: float  # how sure memory must be to overrule them
    rows: int  # that it was fitted on


class Directions(BaseModel):
    """What the focus study trained, for the engine's `ShiftQuery`. The vectors are the array "directions"."""

    heads: list[str]
    alpha: float  # the chosen strength, or 0 where its gain was not clear
    rows: int  # that they were trained on
    alpha_alone: float | None = None  # the best strength, however small its gain


class Summary(BaseModel):
    """The content of profile.json."""

    format_version: int = FORMAT_VERSION
    model: str
    weights: Fingerprint
    prompt_format: str  # a digest
    calibration: dict[str, int | str]  # how it was made
    held_out: dict[str, Score]
    retrieval_heads: list[str]  # best first
    contextual_heads: list[str]
    observed_heads: list[str]  # the head axis of the mixes
    thresholds: Thresholds
    probes: dict[str, Probe]
    dial: Dial | None = None
    directions: Directions | None = None
    claims: ClaimSettings | None = None
    chooser: Chooser | None = None
    heads_sha256: str = ""

    @property
    def is_quick(self) -> bool:
        """Whether it was fitted on few rows, leaning on another model's probes."""
        return self.calibration.get("size") == "quick"


@dataclass(frozen=True)
class Profile:
    """The heads of one model that the judge reads, and the weights that it reads them with."""

    summary: Summary
    # "mix.VIEW": a weight per observed head. "score.VIEW": a score for every head, in the model's order.
    # "signature", if there is one: what tells related weights from unrelated ones.
    arrays: dict[str, np.ndarray]

    @property
    def origin_probes(self) -> OriginProbes:
        mixes = {key.removeprefix("mix."): mix for key, mix in self.arrays.items() if key.startswith("mix.")}
        return OriginProbes(mixes, self.summary.probes, self.summary.thresholds)

    def mixes_over(self, heads: Sequence[str]) -> Mixes:
        """The mixes, for an observation of these heads. The profile's own must be among them."""
        spread = np.eye(len(heads), dtype=np.float32)[list(map(heads.index, self.summary.observed_heads))]
        return {name: mix @ spread for name, mix in self.origin_probes.mixes.items()}

    @property
    def claim_judge(self) -> ClaimJudge:
        if self.summary.claims is None:
            return ClaimJudge(general_weights().combiners)
        probe = ClaimProbe(self.arrays["claims"]) if "claims" in self.arrays else None
        return ClaimJudge(general_weights().combiners | self.summary.claims.combiners, probe)

    def judge(self, model: str, checkers: CheckerSource | None = None, dtype: str | None = None) -> Judge:
        """`model` and `dtype` are what its results say of the model."""
        return Judge(model, self.origin_probes, self.claim_judge, checkers, dtype)

    def applied_to(self, backend: _Backend) -> _Backend:
        """The same backend, observing what this profile reads."""
        observed, claims = self.summary.observed_heads, self.summary.claims
        copying = [head for head in self.summary.retrieval_heads if head in observed] or observed
        layers, guessing = tuple(claims.layers) if claims else (), as_heads(copying[:_COPYING_HEADS])
        return replace(backend, heads=as_heads(observed), probed_layers=layers, copying_heads=guessing)

    def with_claims(self, probe: ClaimProbe | None, settings: ClaimSettings) -> "Profile":
        arrays = self.arrays | ({"claims": probe.weights} if probe else {})
        return Profile(self.summary.model_copy(update={"claims": settings}), arrays)

    def save(self, folder: Path) -> None:
        arrays = save(self.arrays)
        stamps = {"format_version": FORMAT_VERSION, "heads_sha256": hashlib.sha256(arrays).hexdigest()}
        summary = self.summary.model_copy(update=stamps)
        write_whole(folder / HEADS_FILE, arrays)
        write_whole(folder / SUMMARY_FILE, summary.model_dump_json(indent=1).encode() + b"\n")

    @classmethod
    def load(cls, folder: Path) -> "Profile":
        try:
            stored = json.loads((folder / SUMMARY_FILE).read_bytes())
            arrays = (folder / HEADS_FILE).read_bytes()
            if (version := stored["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise ProfileError(
                    f"The profile in {folder} has format {version}, but this release reads formats 1 "
                    f"to {FORMAT_VERSION}. Upgrade headtrace."
                )
            summary = Summary.model_validate(stored)
        except OSError as error:
            raise ProfileError(f"Cannot read the profile file {error.filename}: {error.strerror}.") from error
        except (ValueError, ValidationError, KeyError, TypeError) as error:
            raise ProfileError(f"{folder / SUMMARY_FILE} is damaged, or is not a profile.") from error
        if hashlib.sha256(arrays).hexdigest() != summary.heads_sha256:
            raise ProfileError(f"{folder / HEADS_FILE} is damaged, or belongs to another profile.")
        return cls(summary, load(arrays))
