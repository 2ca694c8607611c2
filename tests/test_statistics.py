import numpy as np
import pytest

from headtrace.judge.probe import fit_binary, fit_choice
from headtrace.stats import auc, balanced_accuracy, calibration_error, mean_and_margin, measure, paired_change


def test_a_binary_probe_recovers_its_weights_and_obeys_signs():
    rng = np.random.default_rng(0)
    features = {"up": rng.normal(3, 2, 20000), "down": rng.normal(size=20000), "flat": np.ones(20000)}
    labels = rng.random(20000) < 1 / (1 + np.exp(-(features["up"] - 2 * features["down"] - 3)))
    free = fit_binary(features, labels, {"up": 1, "down": 0, "flat": 0}, penalty=1)
    assert [*free.weights.values(), free.bias] == pytest.approx([1, -2, 0, -3], abs=0.15)
    assert fit_binary(features, labels, {"up": 1, "down": 1}, penalty=1).weights["down"] == 0


def test_a_choice_probe_recovers_its_weights_from_cases_of_any_size():
    rng = np.random.default_rng(0)
    cases = [{"a": rng.normal(size=size), "b": rng.normal(size=size)} for size in rng.integers(1, 9, 4000)]
    right = [np.argmax(2 * case["a"] + rng.gumbel(size=len(case["a"]))) for case in cases]
    assert fit_choice(cases, right, {"a": 0, "b": 0}, penalty=1).weights == pytest.approx(
        {"a": 2, "b": 0}, abs=0.15
    )


def test_metrics_on_a_worked_example():
    labels = np.array([True, True, True, False])
    assert auc(labels, np.array([0.9, 0.5, 0.1, 0.5])) == 0.5
    assert auc(labels, np.array([0.9, 0.8, 0.1, 0.5])) == pytest.approx(2 / 3)
    assert balanced_accuracy(labels, np.array([True, True, True, False])) == 0.5
    assert calibration_error(labels, np.full(4, 0.95)) == pytest.approx(0.2)


def test_intervals_widen_with_groups_and_never_claim_certainty():
    right = [True] * 100 + [False] * 100
    apart = measure(np.mean, [str(row) for row in range(200)], right)
    grouped = measure(np.mean, [str(row // 20) for row in range(200)], right)
    assert grouped.low < apart.low < 0.5 < apart.high < grouped.high
    assert measure(np.mean, list("abcdefghij"), [True] * 10).low < 0.8
    assert measure(auc, ["a", "b"], [True, True], [0.1, 0.2]) is None


def test_intervals_cover_the_truth_and_stay_open_without_spread():
    draws = np.random.default_rng(0).random((400, 2, 30)) < [[0.9], [0.8]]
    shares = [measure(np.mean, range(30), ours) for ours, _ in draws]
    for scores, truth in ((shares, 0.9), ([paired_change(*pair) for pair in draws], 0.1)):
        assert np.mean([score.low <= truth <= score.high for score in scores]) > 0.93
    unchanged = paired_change([1] * 50, [1] * 50)
    assert (unchanged.value, unchanged.low < -0.02, unchanged.high > 0.02) == (0, True, True)
    small = paired_change(np.linspace(0.2, 0.3, 50) + 0.001, np.linspace(0.2, 0.3, 50))
    assert 0 < small.low <= small.high < 0.002


@pytest.mark.parametrize("truth", [0, 0.2])
def test_the_calibration_errors_interval_covers_the_truth_and_narrows(truth):
    rng = np.random.default_rng(0)

    def scored(rows):
        stated = rng.uniform(truth, 1, rows)
        return measure(calibration_error, range(rows), rng.random(rows) < stated - truth, stated)

    assert np.mean([own.low <= truth <= own.high for own in map(scored, [240] * 200)]) > 0.9
    large = scored(5000)
    assert truth - 0.05 < large.low <= large.value < large.high < truth + 0.05


def test_rows_of_one_group_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=50)
    _, margin = mean_and_margin(values, np.arange(50))
    assert margin == pytest.approx(1.96 * values.std() / np.sqrt(50), rel=0.1)
    assert mean_and_margin(values.repeat(9), np.arange(50).repeat(9))[1] == pytest.approx(margin, rel=1e-4)
    assert measure(np.mean, np.arange(10).repeat(9), np.zeros(90, bool)).high > 0.25


def test_a_paired_change_is_bounded_only_for_shares():
    assert paired_change([1, 1], [0, 0]).high == 1
    logits = paired_change([5.5, 6.5, 7.5], [2, 2.5, 3])
    assert logits.value == 4 < logits.high
