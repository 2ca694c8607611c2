"""The claim probe on made-up features, where the truth is known."""

import numpy as np

from headtrace.datasets.rows import LabelledRow
from headtrace.judge.support.cases import ClaimFeatures
from headtrace.stats import auc
from headtrace.training.support.claim_probe import fit_claim_probe
from headtrace.training.support.examples import Example

WORDS, FEATURES = 6, 300  # so many features that a probe can learn its own examples by heart


def examples(signal, seed=0, copies=1):
    """Every other claim has two faulty words, whose first ten features are raised by `signal`."""
    chance, made = np.random.default_rng(seed), []
    for number in range(400):
        faulty = np.isin(np.arange(WORDS), chance.choice(WORDS, 2 * (number % 2), replace=False))
        features = chance.normal(5, 1, (WORDS, FEATURES))
        features[faulty, :10] += signal
        features[:, -1] = 3  # one that never varies
        row = LabelledRow("Why?", (), "So.", (), "made up", f"group {number}")
        support = "unsupported" if faulty.any() else "supported"
        made += [
            Example(row, 0, support, ClaimFeatures({}, {}), features.astype(np.float16), faulty)
        ] * copies
    return made


def aucs(labelled, scores):
    """Of claims, and of words."""
    of_claims = np.array([own[:, 0].mean() for own in scores])
    faulty_words = np.concatenate([example.faulty_words for example in labelled])
    return (
        auc(np.array([example.is_faulty for example in labelled]), of_claims),
        auc(faulty_words, np.concatenate(scores)[:, 1]),
    )


def test_a_planted_signal_is_found_on_held_out_folds_and_on_new_examples():
    planted, fresh = examples(1.5), examples(1.5, seed=1)
    probe, held_out = fit_claim_probe(planted, 40)
    assert min(aucs(planted, held_out)) > 0.95
    assert min(aucs(fresh, [probe.scores(example.features) for example in fresh])) > 0.95


def test_none_is_found_in_noise_even_where_a_group_repeats_itself():
    noise = examples(0, copies=2)
    probe, held_out = fit_claim_probe(noise, 10_000)
    assert all(0.38 < value < 0.6 for value in aucs(noise, held_out))
    assert min(aucs(noise, [probe.scores(example.features) for example in noise])) > 0.7
