"""Have a language model read labelled rows once, and keep what the claim check needs of each."""

import hashlib
import random
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from headtrace import Tracer
from headtrace.atomic_files import write_whole
from headtrace.backends.backend import state_layers
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.support.inputs import ClaimInputs


class Observations:
    """A file is named by its row alone, so it outlasts changes to the code. Delete it to renew it."""

    def __init__(self, model: str, work: Path) -> None:
        self.model, self._folder = model, work / "observations" / Path(model).name

    @cached_property
    def pipeline(self):
        return Tracer.from_pretrained(self.model, check=False, calibrate=False).pipeline

    def make(self, rows, progress) -> None:
        """Those that are missing. Each process takes its own order, so that several share the work."""
        rows = list(set(rows))
        for number, row in enumerate(random.Random().sample(rows, len(rows)), 1):
            if not self._path(row).exists():
                write_whole(self._path(row), save(self._observed(row.sample())))
            progress(f"Reading with {self.model}", number, len(rows))

    def __call__(self, row) -> ClaimInputs:
        arrays = load_file(self._path(row))
        widened = {name: own.astype(np.float32) for name, own in arrays.items() if own.dtype == np.float16}
        return ClaimInputs(**arrays | widened | {"remembered": float(arrays.get("remembered", 0))})

    def _observed(self, sample):
        backend, probes = self.pipeline.backend, self.pipeline.profile.origin_probes
        backend = replace(backend, probed_layers=state_layers(backend.model))
        (observation,) = backend.observe([sample], closed_book=sample.opens_with_value)
        inputs = ClaimInputs.of(sample, observation, probes.mixes)
        if sample.opens_with_value:
            features = OriginFeatures(sample, pool_attention(sample, observation))
            inputs = replace(inputs, remembered=probes.remembered(features))
        arrays = {name: np.array(own, order="C") for name, own in vars(inputs).items()}
        return arrays | {
            name: np.array(own.clip(-6e4, 6e4), np.float16)
            for name, own in arrays.items()
            if own.dtype.kind == "f"
        }

    def _path(self, row) -> Path:
        text = repr((row.question, [(own.title, own.text) for own in row.documents], row.answer))
        return self._folder / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.safetensors"
