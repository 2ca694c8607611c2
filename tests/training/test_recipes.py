"""Each recipe for shipped weights, and the atlas's script, run whole at a toy size."""

import json
import runpy
import sys
from collections import Counter
from pathlib import Path

import pytest
from tiny import tiny_checker

from headtrace import Tracer
from headtrace.judge.diagnosis import WEIGHTS_FILE
from headtrace.profiles.profile import Profile

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch):
    def script(path, *arguments):
        monkeypatch.setattr(sys, "argv", list(map(str, [ROOT / path, *arguments])))
        runpy.run_path(sys.argv[0], run_name="__main__")

    return script


def test_the_checkers_recipe_makes_every_shipped_file(run, tmp_path, tiny_folder, shared_data):
    models = "--models", tiny_folder, "--bases", tiny_checker(), tiny_checker()
    run("recipes/checker", shared_data, tmp_path, "--most", 1, "--out", tmp_path / "out", *models)
    assert Counter(path.name for path in (tmp_path / "out").rglob("*") if path.is_file()) == {
        "english.safetensors": 1, "multilingual.safetensors": 1, "general_weights.json": 1, "no_claim.npy": 1,
        "rewording.json": 1, "profile.json": 3, "heads.safetensors": 3,
    }  # fmt: skip
    made = [Profile.load(path.parent).summary.claims.combiners for path in tmp_path.rglob("profile.json")]
    assert made == [made[0]] * 3


def test_the_diagnosis_recipe_makes_weights_of_the_shipped_form(run, tmp_path, tiny_folder, shared_data):
    run("recipes/diagnosis.py", shared_data, "--model", tiny_folder, "--most", 2, "--out", tmp_path / "made")
    made, shipped = (json.loads(path.read_text()) for path in (tmp_path / "made", WEIGHTS_FILE))
    assert made != shipped
    assert {name: list(own) for name, own in made.items()} == {n: list(own) for n, own in shipped.items()}


def test_the_choosers_recipe_makes_a_profile_that_ranks(run, tmp_path, tiny_folder, shared_data):
    run("recipes/passage_chooser.py", shared_data, "--model", tiny_folder, "--most", 1, "--out", tmp_path)
    tracer = Tracer.from_pretrained(tiny_folder, profile=tmp_path, cross_encoder=False)
    assert tracer.pipeline.profile.summary.chooser.rows > 5
    assert sorted(own.index for own in tracer.rerank("When?", ["It opened in 1987.", "Soup."])) == [0, 1]


def test_the_atlas_runs_on_fresh_rows(run, tmp_path, tiny_folder, shared_data):
    small = "--scored", 2, "--questions", 6, "--explained", 1, "--model", tiny_folder
    run("benchmarks/atlas_fresh_rows.py", shared_data / "nq-swap/dev.parquet", tmp_path, *small)
    assert "probe" in json.loads((tmp_path / "results.json").read_text())
