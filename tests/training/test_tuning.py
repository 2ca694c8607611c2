"""Tuning a tiny entailment model into a checker, and its file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import BRIDGE, QUESTION, tiny_checker

from headtrace import Tracer
from headtrace.encoders.adapters import Adapter
from headtrace.encoders.entailment import EntailmentModel
from headtrace.errors import ModelError
from headtrace.jobs.runner import no_progress
from headtrace.training.support import tuning
from headtrace.training.support.tuning import Pair, tune

ROOT = Path(__file__).parents[2]
CLAIMS = ["It opened in 1987.", "Penguins paid.", "1978", "Thank you very much for asking!"]
PAIRS = [Pair("It opened in 1987.", claim, (kind,)) for kind, claim in enumerate(CLAIMS)] * 480


@pytest.fixture(autouse=True)
def all_layers_learn(monkeypatch):
    monkeypatch.setattr(tuning, "_FROZEN_LAYERS", 0)


def test_an_adapter_learns_all_four_classes_and_loads_by_its_path(tmp_path, tiny_folder):
    tune(tiny_checker(), PAIRS, 6e-3, tmp_path, no_progress).save(file := tmp_path / "own.safetensors")
    checker = EntailmentModel(str(file), torch.device("cpu"), torch.float32)
    assert checker([pair[:2] for pair in PAIRS[:4]]).argmax(1).tolist() == [0, 1, 2, 3]
    result = Tracer.from_pretrained(str(tiny_folder), checker=str(file)).trace(QUESTION, [BRIDGE], CLAIMS[0])
    assert result.checker == f"{tiny_checker()}+{Adapter.load(file).digest}"


def test_a_stored_adapter_still_reads_as_it_did(tmp_path):
    stored = Adapter.load(ROOT / "tests/samples/adapter-format-1.safetensors")
    replace(stored, base=tiny_checker()).save(file := tmp_path / "own.safetensors")
    checker = EntailmentModel(str(file), torch.device("cpu"), torch.float32)
    assert checker([pair[:2] for pair in PAIRS[:4]]).argmax(1).tolist() == [0, 1, 2, 3]


def test_a_stopped_run_goes_on_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_SAVED_EVERY", 2)
    steps = []

    def stop_at_third(_, done, __):
        steps.append(done)
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(tiny_checker(), PAIRS[:64], 1e-2, tmp_path / "stopped", stop_at_third)
    resumed = tune(tiny_checker(), PAIRS[:64], 1e-2, tmp_path / "stopped", stop_at_third)
    whole = tune(tiny_checker(), PAIRS[:64], 1e-2, tmp_path / "whole", no_progress)
    assert steps == [1, 2, 3, 3, 4]
    assert all(np.allclose(resumed.tensors[name], own, atol=1e-6) for name, own in whole.tensors.items())


def test_a_file_that_is_no_adapter_is_named(tmp_path):
    (file := tmp_path / "model.safetensors").write_bytes(b"\x02\0\0\0\0\0\0\0{}")
    with pytest.raises(ModelError, match="is no adapter"):
        EntailmentModel(str(file), torch.device("cpu"), torch.float32)
