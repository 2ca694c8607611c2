"""A new profile replaces the one in use only where it is no worse."""

from dataclasses import replace

import pytest
from tiny import tiny_module, tiny_tokenizer

from headtrace import Tracer, calibrate
from headtrace.datasets.built_in.rows import built_in_rows
from headtrace.defaults import DEFAULT_SCENES
from headtrace.engine import Model
from headtrace.jobs.runner import no_progress
from headtrace.judge.chooser import Chooser
from headtrace.judge.probe import Probe
from headtrace.judge.support.verdicts import ClaimJudge
from headtrace.judge.support.weights import ClaimSettings, general_weights
from headtrace.profiles import finding
from headtrace.profiles.folders import Standing, standing_of, user_folder
from headtrace.profiles.profile import SHIPPED, Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.stats import Score
from headtrace.training import comparison
from headtrace.training.keeping import keep

FULL = {"source AUC": Score(value=0.94, low=0.92, high=0.96, rows=920)}


def changed(profile, **fields):
    return replace(profile, summary=profile.summary.model_copy(update=fields))


def in_use(**options):
    summary = Tracer(tiny_module(), tiny_tokenizer(), calibrate=False, **options).pipeline.profile.summary
    return summary.model


@pytest.fixture
def trial(tiny_tracer):
    return changed(tiny_tracer.pipeline.profile, model="trial")


@pytest.fixture(autouse=True)
def own(trial, tmp_path, monkeypatch):
    """The model's own folder, in an empty cache."""
    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(comparison, "_SCENES", 4)
    return user_folder(trial.summary.weights, trial.summary.prompt_format)


@pytest.fixture
def shipped(trial, tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "SHIPPED", tmp_path / "shipped")
    (profile := changed(trial, model="shipped", held_out=FULL)).save(tmp_path / "shipped" / "tiny")
    return profile


def offer(profile, out=None):
    model = Model(tiny_module(), tiny_tokenizer())
    return keep(model, PromptFormat(model.tokenizer), profile, out, no_progress)


def test_a_trial_does_not_replace_a_shipped_profile_even_where_it_scores_the_same(shipped, caplog):
    folder = calibrate(tiny_module(), tiny_tokenizer(), scenes=8)
    assert caplog.text.count("held-out rows: new 0.") == 2
    assert "profile: it is a trial, or weak." in caplog.text and f"--profile {folder}" in caplog.text
    assert (in_use(), in_use(profile=folder)) == ("shipped", "LlamaForCausalLM")


def test_the_better_of_two_is_used_and_the_other_is_kept(shipped, own, tmp_path):
    source = shipped.summary.probes["source"]
    backwards = Probe({name: -weight for name, weight in source.weights.items()}, -source.bias)
    bad = changed(shipped, model="bad", probes=shipped.summary.probes | {"source": backwards})
    assert "scores lower on 'Read or not'" in offer(bad).account[2] and in_use() == "shipped"
    bad.save(own)
    assert (offer(changed(shipped, model="good")).folder, in_use()) == (own, "good")
    spares = {Profile.load(path).summary.model for path in (tmp_path / "cache" / "spare-profiles").iterdir()}
    assert spares == {"bad"}


def test_the_rows_of_a_comparison_are_none_of_calibrations():
    fitted, tested = (
        {(row.question, row.documents) for row in rows}
        for rows in (built_in_rows(DEFAULT_SCENES), built_in_rows(24, comparison._SEED))
    )
    assert len(tested) > 100 and not tested & fitted


def test_a_worse_claim_check_is_not_taken(shipped, monkeypatch):
    monkeypatch.setattr(Profile, "claim_judge", property(judge_of))
    assert "scores lower on 'Faulty answers'." in offer(changed(shipped, model="blind")).account[2]


def judge_of(profile):
    """One that reads no feature, for the model named blind."""
    combiners = general_weights().combiners
    if profile.summary.model == "blind":
        flat = {
            name: own.fault.model_copy(update={"outputs": [0] * len(own.fault.outputs), "bias": -9})
            for name, own in combiners.items()
        }
        combiners = {name: own.model_copy(update={"fault": flat[name]}) for name, own in combiners.items()}
    return ClaimJudge(combiners)


def test_a_profile_that_would_lose_a_part_is_not_taken(shipped, own):
    chooser = Chooser(heads=["L0H0"], weights=([1.0], [0.0]), rows=1)
    changed(shipped, model="mine", chooser=chooser, calibration={"scenes": 160, "own_rows": 9}).save(own)
    assert "fewer of your own rows; it has no passage chooser." in offer(shipped).account[2]
    assert in_use() == "mine"


def test_a_trial_from_an_earlier_release_is_used_only_by_name(trial, shipped, own):
    trial.save(own)
    assert (in_use(), in_use(profile=own)) == ("shipped", "trial")


def test_a_trial_gives_way_to_a_profile_that_carries_over(trial, shipped, own, tmp_path):
    trial.save(own)
    changed(shipped, prompt_format="another").save(tmp_path / "shipped" / "tiny")
    summary = Tracer(tiny_module(), tiny_tokenizer()).pipeline.profile.summary
    assert summary.calibration["carried_from"] == "shipped"


def test_nothing_that_is_overwritten_is_lost(trial, own, tmp_path):
    trial.save(own)
    (own / "profile.json").write_text('{"format_version": 99}')
    trial.save(tmp_path / "out")
    assert (offer(changed(trial, model="new")).folder, in_use()) == (own, "new")
    offer(changed(trial, model="new"), tmp_path / "out")
    spares = [path.read_text() for path in tmp_path.glob("cache/spare-profiles/*/profile.json")]
    assert sorted('"trial"' in text for text in spares) == [False, True]


def test_no_shipped_profile_is_weak_but_a_trial_of_its_claim_probe_is():
    summaries = [Profile.load(folder).summary for folder in SHIPPED.iterdir()]
    assert Standing.WEAK not in map(standing_of, summaries)
    tried = ClaimSettings(layers=[1], combiners={}, rows={"manuals": 24, "short": 12})
    assert {standing_of(own.model_copy(update={"claims": tried})) for own in summaries} == {Standing.WEAK}
