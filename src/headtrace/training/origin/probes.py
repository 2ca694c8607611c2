"""Fit the probes: which sentence, was it read, is it known, what disagrees, what is relevant."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from headtrace.judge.origin.examples import Example, pointing_scores
from headtrace.judge.origin.features import VIEWS, Mixes
from headtrace.judge.origin.pooling import ASKING_VIEWS
from headtrace.judge.origin.probes import OriginProbes, by_document
from headtrace.judge.probe import Features, Probe, fit_binary, fit_choice, stacked
from headtrace.text.words import contains_words
from headtrace.training.origin.head_search import best_heads, telling_scores

_PENALTY = 10.0
_PRIOR_PENALTY = 50.0  # firm, since few rows flatter the heads that were chosen on them


def _signs(up: Sequence[str], down: Sequence[str] = (), either: Sequence[str] = ()) -> dict[str, int]:
    return dict.fromkeys(up, 1) | dict.fromkeys(down, -1) | dict.fromkeys(either, 0)


_ASKED = ("asked", "asked_previous", "asked_document")
_CLAIMED = ("claimed", "claimed_previous", "claimed_document", "about", "about_document")
_MATCHED = ("words", "exact", "quoted", "claimed_near", "asked_near")
_COMPETING = ("about_behind", "lead_in", "like_number")
_LACKS = ("lacks_detail", "lacks_name")
_OPEN, _CLOSED = (
    [f"{book}_{part}" for part in ("first", "mean", "least", "behind", "greedy")]
    for book in ("open", "closed")
)
_SENTENCE_VIEWS = ("question", "lead", "phrase", "after", "claim")

_CITATION = _signs([*VIEWS, *_ASKED, *_CLAIMED, *_MATCHED], _LACKS)
_TELLING = [f"{view}_telling" for view in VIEWS]
_SOURCE = _signs(
    [*_TELLING, *_ASKED, *_CLAIMED, *_MATCHED, *_OPEN, "lens", "gain", "caused", "size"], [*_LACKS, *_CLOSED]
)
# A model seldom opens with the bare answer, however well it knows it.
_KNOWN = _signs([*_CLOSED, "closed_total"], either=["opens_answer"])
_CONFLICT = _signs(
    [*_SENTENCE_VIEWS, *(f"{view}_behind" for view in _SENTENCE_VIEWS), *_ASKED, *_CLAIMED, *_COMPETING],
    ["gain", "open_behind"],
    ["size"],
)
_RELEVANCE = _signs([*ASKING_VIEWS, *(f"{view}_behind" for view in ASKING_VIEWS), *_ASKED, "size"])


def fit_origin_probes(
    examples: Sequence[Example],
    recalled: Mapping[str, str],
    kept: Mixes | None = None,
    priors: Mapping[str, Probe] | None = None,
) -> tuple[OriginProbes, dict[str, np.ndarray]]:
    """The probes, and every head's scores.

    `recalled` has the model's own answers to some questions. With `kept` mixes, no heads are chosen.
    `priors` are another model's probes, from which these move only as far as the examples demand.
    """
    scores, prior = pointing_scores(examples), (priors or {}).get
    mixes = kept or best_heads(scores)
    sentences = [example.features.sentences(example.phrase, mixes) for example in examples]
    sourced = [
        (own, example.sentence)
        for example, own in zip(examples, sentences, strict=True)
        if example.stated and example.sentence is not None
    ]
    options, right = zip(*sourced, strict=True)
    citation = fit_choice(
        options, right, _CITATION, _PRIOR_PENALTY if priors else _PENALTY, prior("citation")
    )

    sources = [softmax(citation.logit(own)) for own in sentences]
    scores |= telling_scores(examples, sources)
    mixes = kept or best_heads(scores)
    phrases = [example.features.phrase(example.phrase, mixes) for example in examples]
    pairs = zip(examples, sources, strict=True)
    at_source = [example.features.at_source(example.phrase, source, mixes) for example, source in pairs]
    probes = {
        "citation": citation,
        "source": _fit_source(examples, at_source, prior("source")),
        "known": _fit_known(examples, phrases, recalled, prior("known")),
        "conflict": _fit_conflict(examples, sentences, phrases, prior("conflict")),
        "relevance": _fit_relevance(examples, mixes, prior("relevance")),
    }
    return OriginProbes(mixes, probes), scores


def _fit_source(examples: Sequence[Example], at_source: Sequence[Features], prior: Probe | None) -> Probe:
    features, stated = stacked(at_source), np.array([example.stated for example in examples])
    weights = np.array([example.weight for example in examples])
    # A decoy that the model itself would copy, and not say without it, really is read. It teaches nothing.
    weights[~stated & (features["caused"] > 0.5)] = 0
    # Even odds before the evidence, whatever the mix of rows.
    half = weights.sum() / 2
    for side in (stated, ~stated):
        weights[side] *= half / max(weights[side].sum(), 1e-9)
    if prior:
        return fit_binary(features, stated, _SOURCE, _PRIOR_PENALTY, weights, prior)
    # Fitted together, attention crowds out the words, which then count for too little on other text.
    # The mean of a fit with it and a fit without it carries over better than either.
    without = {name: sign for name, sign in _SOURCE.items() if name not in _TELLING}
    full, plain = (fit_binary(features, stated, signs, _PENALTY, weights) for signs in (_SOURCE, without))
    mean = {name: (weight + plain.weights.get(name, 0)) / 2 for name, weight in full.weights.items()}
    return Probe(mean, (full.bias + plain.bias) / 2)


def _fit_known(
    examples: Sequence[Example], phrases: Sequence[Features], recalled: Mapping[str, str], prior: Probe | None
) -> Probe:
    main = [at for at, example in enumerate(examples) if example.is_main]
    asked = [at for at in main if examples[at].row.question in recalled]
    if prior and not asked:
        return prior
    known = np.array([contains_words(recalled[examples[at].row.question], examples[at].text) for at in asked])
    return fit_binary(
        stacked([phrases[at] for at in asked]), known, _KNOWN, _PENALTY if prior else 1.0, prior=prior
    )


def _fit_conflict(
    examples: Sequence[Example],
    sentences: Sequence[Features],
    phrases: Sequence[Features],
    prior: Probe | None,
) -> Probe:
    cases, labels, weights, penalty = [], [], [], _PRIOR_PENALTY if prior else 3.0
    for example, own, phrase in zip(examples, sentences, phrases, strict=True):
        if example.shows_conflicts:
            count = len(own["exact"])
            cases.append(dict(own) | {name: np.full(count, value) for name, value in phrase.items()})
            labels.append(np.arange(count) == example.sentence)
            weights.append(example.weight * (1 - own["exact"]))
    return fit_binary(
        stacked(cases), np.concatenate(labels), _CONFLICT, penalty, np.concatenate(weights), prior
    )


def _fit_relevance(examples: Sequence[Example], mixes: Mixes, prior: Probe | None) -> Probe:
    cases, labels = [], []
    for example in examples:
        place = example.row.labels[0].place
        if example.is_main and (place or not example.stated):
            for document, features in by_document(example.features, mixes).items():
                cases.append(features)
                labels.append(place is not None and place.document == document)
    return fit_binary(stacked(cases), np.array(labels), _RELEVANCE, _PENALTY, prior=prior)
