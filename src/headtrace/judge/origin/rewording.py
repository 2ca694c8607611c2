"""Plain words in a sentence. Alone they are weak evidence of origin, since writers reword what they read."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import logit

from headtrace.judge.numbers.arithmetic import compare_quantities
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.probes import CONTEXT_FROM, MEMORY_BELOW, OriginProbes, PhraseScores
from headtrace.judge.probe import Probe
from headtrace.text.phrases import Phrase, is_name_or_number
from headtrace.text.sample import Sample
from headtrace.text.words import contains_words

PROBE_FILE = Path(__file__).with_name(
    "rewording.json"
)  # it reads no particular head, so it serves every model
_LIKELY = 0.25  # that a sentence is a phrase's source
_OF_SOURCE = (
    "words",
    "claimed",
    "claimed_document",
    "about_document",
    "quoted",
    "gain",
    "open_mean",
    "open_behind",
)


def plain_in_claims(sample: Sample, fewest: int) -> dict[int, list[int]]:
    """By index, each plain phrase in a claim of so many phrases, with all of those."""
    claims: dict[tuple[int, int], list[int]] = defaultdict(list)
    for at, phrase in enumerate(sample.phrases):
        claims[phrase.claim].append(at)
    return {
        at: claims[phrase.claim]
        for at, phrase in enumerate(sample.phrases)
        if len(claims[phrase.claim]) >= fewest and _is_plain(sample, phrase)
    }


def _is_plain(sample: Sample, phrase: Phrase) -> bool:
    """An opening capital marks no name, if the documents have that word without one."""
    text, first = sample.answer[phrase.start : phrase.end], phrase.words[0].text
    if first.istitle() and not sample.answer[phrase.claim[0] : phrase.start].strip("*_| "):
        lowered = any(word.text == first.lower() for own in sample.sentences for word in own.words)
        text = text[0].lower() + text[1:] if lowered else text
    return not is_name_or_number(text)


def rewording_features(
    features: OriginFeatures, scores: Sequence[PhraseScores], probes: OriginProbes
) -> dict[int, dict[str, float]]:
    """For each plain phrase that has neighbours: how the heads read it, them, and its likely source."""
    logits, found = logit(np.clip([score.read for score in scores], 1e-3, 1 - 1e-3)), {}
    for at, claim in plain_in_claims(features.sample, 2).items():
        others = [other for other in claim if other != at]
        own = features.at_source(at, scores[at].citation, probes.mixes)
        found[at] = {name: float(own[name]) for name in _OF_SOURCE} | {
            "own": logits[at],
            "others": logits[others].mean(),
            "best_other": logits[others].max(),
            "beside": logits[[other for other in others if abs(other - at) == 1]].mean(),
            "same_source": max(float(scores[at].citation @ scores[other].citation) for other in others),
            "length": np.log(len(features.sample.phrases[at].words)),
        }
    return found


def with_rewording(
    features: OriginFeatures, scores: Sequence[PhraseScores], probes: OriginProbes
) -> list[PhraseScores]:
    """The scores, where a reworded phrase counts as read. That never hides a conflict."""
    weighed = [
        _with_respelling(features.sample, *pair) for pair in zip(features.sample.phrases, scores, strict=True)
    ]
    for at, own in rewording_features(features, scores, probes).items():
        if scores[at].read >= MEMORY_BELOW or scores[at].conflict.max() < probes.thresholds.conflict:
            weighed[at] = replace(scores[at], read=float(_probe().probability(own)))
    return weighed


def _with_respelling(sample: Sample, phrase: Phrase, score: PhraseScores) -> PhraseScores:
    """A number was read if the sentences that the heads point at have its value, spelled otherwise."""
    if score.read >= CONTEXT_FROM or not any(word.is_number for word in phrase.words):
        return score
    said, likely = sample.answer[phrase.start : phrase.end], np.flatnonzero(score.citation >= _LIKELY)
    sentences = (sample.sentences[at] for at in likely)
    source = "\n".join(sample.documents[own.document].text[own.start : own.end] for own in sentences)
    if contains_words(source, said):  # the probes know whether that is a passing mention
        return score
    found, low = compare_quantities(sample.answer[slice(*phrase.claim)], source), phrase.claim[0]
    has, lacks = (
        any(low + start < phrase.end and phrase.start < low + end for start, end in places)
        for places in (found.matched + found.derived, found.missing + found.clashing)
    )
    if lacks or not has:
        return score
    return replace(
        score, read=max(score.read, float(score.citation[likely].sum())), conflict=0 * score.conflict
    )


@cache
def _probe() -> Probe:
    return Probe(**json.loads(PROBE_FILE.read_bytes()))
