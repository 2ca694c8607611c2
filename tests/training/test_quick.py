"""The calibration that runs by itself, and the thresholds that every calibration fits."""

import logging
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import InputError, ProfileError, Tracer
from headtrace.judge.origin.probes import PhraseScores, Thresholds
from headtrace.profiles.profile import SHIPPED, Profile
from headtrace.training import quick
from headtrace.training.origin.thresholds import fit_thresholds


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path))


def counting(module):
    read = []
    module.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    return read


def test_the_first_call_calibrates_within_the_budget_and_keeps_the_result(caplog):
    module, tokenizer = tiny_module(seed=31), tiny_tokenizer()
    with pytest.raises(ProfileError, match=r"has no profile.*headtrace calibrate"):
        Tracer(module, tokenizer, calibrate=False)
    read = counting(module)
    with caplog.at_level(logging.WARNING, "headtrace"):
        tracer = Tracer(module, tokenizer)
    assert 12_000 < sum(read) <= 20_000
    assert "has no profile. Calibrating now" in caplog.text
    assert "% done, about" in caplog.text
    summary = tracer.pipeline.profile.summary
    assert summary.dial
    claims = tracer.trace(
        QUESTION, [SOUP, BRIDGE], "It opened in 1987. Penguins paid for it.", check=False
    ).claims()
    assert claims[0].p_supported > claims[1].p_supported
    assert tracer.ask(QUESTION, [BRIDGE], 4, trust="context").answer

    read.clear()
    assert Tracer(module, tokenizer).pipeline.profile.summary == summary
    assert sum(read) < 200  # the check at loading


def test_two_first_calls_at_once_calibrate_once_and_need_no_checker(monkeypatch):
    runs, write, both = [], quick.quick_profile, threading.Barrier(2)
    monkeypatch.setattr(quick, "quick_profile", lambda *given: runs.append(1) or write(*given))
    monkeypatch.setattr(quick._log, "warning", lambda text, *_: "Calibrating now" in text and both.wait(30))
    made, tokenizer = [], tiny_tokenizer(chat=None)
    modules = [tiny_module("gpt2", seed=32, max_position_embeddings=600) for _ in range(2)]
    threads = [
        threading.Thread(target=lambda module=module: made.append(Tracer(module, tokenizer, check=False)))
        for module in modules
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert (len(runs), len(made)) == (1, 2)


def test_a_window_too_small_for_the_rows_is_named():
    with pytest.raises(InputError, match="window of 64 tokens"):
        Tracer(tiny_module(seed=33, max_position_embeddings=64), tiny_tokenizer())


def test_thresholds_follow_a_probe_that_is_too_bold_or_too_shy():
    chance, judged, recalled = np.random.default_rng(0), [], {}
    for number, truth in enumerate(chance.normal(0, 2, 4000)):
        stated, known = chance.random(2) < expit(truth)
        recalled[str(number)] = "yes" if known else "no"
        row = SimpleNamespace(question=str(number))
        example = SimpleNamespace(row=row, stated=stated, text="yes", sentence=None, shows_conflicts=False)
        judged.append((example, PhraseScores(expit(truth + 1), expit(truth - 1), np.ones(1), np.zeros(1))))
    fitted = fit_thresholds(judged, recalled)
    assert (fitted.context_from, fitted.known) == pytest.approx((expit(0.2 + 1), expit(-1)), abs=0.03)
    shown = [fitted.p_context(read) for read in (0, fitted.memory_below, fitted.context_from, 1)]
    assert shown == pytest.approx([0, 0.45, 0.55, 1])


def test_each_shipped_profile_has_thresholds_of_its_own():
    fitted = [Profile.load(folder).summary.thresholds for folder in SHIPPED.iterdir()]
    assert len({own.model_dump_json() for own in [*fitted, Thresholds()]}) == len(fitted) + 1
