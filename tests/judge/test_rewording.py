"""Plain words in long sentences, with probes whose probabilities are given."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from headtrace.judge.origin import rewording
from headtrace.judge.origin.probes import PhraseScores, Thresholds
from headtrace.judge.origin.spans import judge_origins
from headtrace.judge.probe import Probe
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample

LONG = "It has towers, cables, lamps and benches in Velmor."


@pytest.fixture(autouse=True)
def neighbours_decide(monkeypatch):
    monkeypatch.setattr(rewording, "_probe", lambda: Probe({"others": 1.0}))


def verdicts(answer, reads, disputed=None):
    sample = Sample("What?", as_documents(["One sentence."]), answer)
    assert len(sample.phrases) == len(reads)
    probes = SimpleNamespace(
        phrase=lambda _, at: PhraseScores(reads[at], 0.0, np.ones(1), np.array([float(at == disputed)])),
        relevance=lambda _: {},
        thresholds=Thresholds(),
        mixes={},
    )
    features = SimpleNamespace(sample=sample, at_source=lambda *_: defaultdict(float))
    return {span.text: span.source for span in judge_origins(features, probes).spans}


def test_a_lone_plain_word_among_read_ones_was_reworded():
    assert verdicts(LONG, [0.99, 0.2, 0.99, 0.99, 0.99])["cables"] == "context"


@pytest.mark.parametrize(
    ("answer", "reads", "disputed", "text"),
    [
        (LONG, [0.99, 0.2, 0.99, 0.99, 0.99], 1, "cables"),
        (LONG, [0.99, 0.99, 0.99, 0.99, 0.2], None, "Velmor"),
        ("It has towers. It has cables.", [0.99, 0.2], None, "cables"),
    ],
)
def test_conflicts_names_and_lone_phrases_keep_their_own_verdict(answer, reads, disputed, text):
    assert verdicts(answer, reads, disputed)[text] == "memory"


def test_plain_words_from_memory_make_one_passage_within_their_sentence():
    found = verdicts(f"{LONG} It has stairs, lifts, gates and flags. It has bells.", [0.1] * 10)
    assert list(found) == [
        "towers, cables, lamps and benches",
        "Velmor",
        "stairs, lifts, gates and flags",
        "bells",
    ]
