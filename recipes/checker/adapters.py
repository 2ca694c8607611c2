"""Choose the pairs for each checker, and tune it."""

import random
from collections import Counter

import numpy as np
import torch

from headtrace.encoders.adapters import Adapter
from headtrace.encoders.entailment import EntailmentModel
from headtrace.engine import int8
from headtrace.jobs.batching import in_chunks
from headtrace.judge.checker import CONTRADICTED, NEUTRAL
from headtrace.training.stored_checker import StoredChecker
from headtrace.training.support.pairs import Labelled, pairs_of
from headtrace.training.support.tuning import tune

# The most statements of each set: those with a fault, and the others. "*" stands for each other set.
ENGLISH = {
    "ragtruth qa": (450, 600),
    "ragtruth data2txt": (70, 180),
    "business": (170, 210),
    "news": (90, 110),
    "chat": (200, 270),
    "manuals": (190, 220),
    "records": (160, 190),
    "brief": (100, 130),
    "short answers": (60, 60),
    "summedits": (40, 40),
    "sentences": (80, 150),
    "languages": (0, 0),
    "*": (9999, 9999),
}
MULTILINGUAL = {
    "ragtruth qa": (40, 50),
    "languages": (250, 330),
    "brief": (30, 40),
    "sentences": (70, 130),
    "*": (8, 10),
}
# The last round of each checker takes these from the statements that its first round did not see.
MORE_ENGLISH = {
    "ragtruth qa": (790, 1200),
    "ragtruth data2txt": (0, 150),
    "business": (420, 600),
    "chat": (600, 750),
    "records": (400, 500),
    "sentences": (60, 150),
    "languages": (0, 0),
    "*": (9999, 9999),
}
MORE_MULTILINGUAL = {"ragtruth qa": (260, 340), "languages": (170, 280), "chat": (90, 110), "*": (20, 25)}
_FIRST_RATE, _SECOND_RATE, _LAST_RATE = 4e-4, 1.2e-4, 4e-4
_SEARCHED, _REPLAYED = 1000, 300  # statements that the first round did not see, and pairs that it did
_SEARCHED_SETS = ("business", "news", "chat", "manuals", "records", "brief")
_MISSED_BY = 0.3  # how far off a probability is, for its pair to be learned in the second round


def chosen(labelled: list[Labelled], most) -> list[Labelled]:
    counts = Counter()

    def has_room(own: Labelled) -> bool:
        counts[own.row.dataset, own.is_fault] += 1
        return counts[own.row.dataset, own.is_fault] <= most.get(own.row.dataset, most["*"])[not own.is_fault]

    return list(filter(has_room, labelled))


def checker_of(name) -> StoredChecker:
    """A stock model or an adapter's file, as a CPU runs it by default."""
    dtype = torch.int8 if int8.is_available() else torch.float32
    return StoredChecker(EntailmentModel(str(name), torch.device("cpu"), dtype))


def first_round(base, quotas, labelled, observations, locator, work, progress):
    pairs = pairs_of(chosen(labelled, quotas), observations, locator)
    return tune(base, pairs, _FIRST_RATE, work, progress)


def second_round(adapter, labelled, observations, locator, work, progress):
    """Its own errors, and some of what it knew, so that it keeps that."""
    adapter.save(file := work / "first-round.safetensors")
    seen, checker, missed = dict.fromkeys(chosen(labelled, ENGLISH)), checker_of(file), []
    # RAGTruth would crowd out the rest, and many errors found there are those of its labels.
    unseen = [own for own in labelled if own not in seen and own.row.dataset in _SEARCHED_SETS]
    searched = pairs_of(unseen[:_SEARCHED], observations, locator)
    for batch in in_chunks(len(searched), 50):
        readings = checker([searched[at][:2] for at in batch])
        gaps = np.abs(
            readings[:, NEUTRAL] + readings[:, CONTRADICTED] - [unseen[at].is_fault for at in batch]
        )
        missed += [searched[at] for at, gap in zip(batch, gaps, strict=True) if gap > _MISSED_BY]
        progress("Searching for errors", batch[-1] + 1, len(searched))
    replayed = random.Random(0).sample(list(seen), min(_REPLAYED, len(seen)))
    pairs = missed + pairs_of(replayed, observations, locator)
    return tune(adapter, pairs, _SECOND_RATE, work, progress)


def last_round(file, first, more, labelled, observations, locator, work, progress):
    """`first` and `more` are the quotas of the first round and of this one."""
    seen = set(chosen(labelled, first))
    pairs = pairs_of(chosen([own for own in labelled if own not in seen], more), observations, locator)
    return tune(Adapter.load(file), pairs, _LAST_RATE, work, progress)
