"""The numbers that the probes read, from the heads' attention and from the words."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from headtrace.judge.origin.overlap import Overlap
from headtrace.judge.origin.pooling import ASKING_VIEWS, PHRASE_VIEWS, PooledAttention
from headtrace.text.sample import Sample

Mixes = Mapping[str, np.ndarray]  # by name of head score: a weight for each observed head
VIEWS = ASKING_VIEWS + PHRASE_VIEWS
_FLOOR = 1e-3  # attention below this is noise
_MANY_SENTENCES = 30  # about the most that calibration sees, so no probe extrapolates past it
_FAR_BEHIND = -1.0  # on the scale of `closed_behind`: about a fifth as likely as the model's own choice


class OriginFeatures:
    """The features of a sample. Its documents must have a sentence, and phrases are given by index."""

    def __init__(self, sample: Sample, pooled: PooledAttention) -> None:
        self.sample, self.pooled = sample, pooled
        self._worded: dict[int, dict[str, np.ndarray]] = {}

    @cached_property
    def _overlap(self) -> Overlap:
        return Overlap(self.sample)

    def asking(self, mixes: Mixes) -> dict[str, np.ndarray]:
        """[sentences]: features of whether a sentence answers the question, whatever the answer was."""
        return self._asked_words | _attention(ASKING_VIEWS, self.pooled.asking, mixes)

    def idle(self, mixes: Mixes) -> np.ndarray:
        """[sentences]: the log of the attention that a sentence draws by its place and length alone."""
        return np.log(mixes["question"] @ self.pooled.idle + _FLOOR)

    def sentences(self, phrase: int, mixes: Mixes) -> dict[str, np.ndarray]:
        """[sentences]: features of whether a phrase was read from a sentence, or should have been."""
        attention = _attention(PHRASE_VIEWS, self.pooled.attention[phrase], mixes)
        return self.asking(mixes) | attention | self.phrase_words(phrase)

    def phrase(self, phrase: int, mixes: Mixes) -> dict[str, np.ndarray]:
        """Scalars: how readily the model says the phrase, with and without the documents."""
        own, words = self.sample.phrases[phrase], self._overlap.answer_words
        positions = [words.index(word) for word in own.words]
        # Once a word has been said, the model can copy it from its own answer: go by its first mention.
        forms = [word.form for word in words]
        repeated = all(forms.index(forms[at]) < positions[0] for at in positions)
        scores = self.pooled.words[[forms.index(forms[at]) for at in positions] if repeated else positions]
        lens = mixes["lens"] @ self.pooled.lens[phrase]
        features = {
            "lens": np.arcsinh(lens),
            "opens_answer": float(positions[0] == 0),
            "closed_total": -np.log1p(-scores[:, 1, 1].sum()),
        }
        for book, (first, whole, behind) in zip(("open", "closed"), scores.transpose(1, 2, 0), strict=True):
            features |= {
                f"{book}_first": -np.log1p(-first[0]),
                f"{book}_mean": -np.log1p(-whole.mean()),
                f"{book}_least": -np.log1p(-whole.min()),
                f"{book}_behind": -np.log1p(-behind.sum()),
                f"{book}_greedy": float(behind.sum() > -1e-3),
            }
        gains = scores[:, 0, 1] - scores[:, 1, 1]
        features["gain"] = np.arcsinh(gains.mean())
        return {name: np.asarray(value, dtype=float) for name, value in features.items()}

    def at_source(self, phrase: int, source: np.ndarray, mixes: Mixes) -> dict[str, np.ndarray]:
        """Scalars: the phrase's own features, and the sentences' weighed by their chance as `source`."""
        worded = self._asked_words | self.phrase_words(phrase)
        features = self.phrase(phrase, mixes) | {name: source @ values for name, values in worded.items()}
        for view, level in zip(VIEWS, self.levels(phrase, source), strict=True):
            features[f"{view}_telling"] = mixes[f"{view}_telling"] @ level
        # The documents have the words, the model picks them there, and it would not without.
        is_unknown = features["closed_behind"] < _FAR_BEHIND
        features["caused"] = features["exact"] * features["open_greedy"] * is_unknown
        return features

    def views(self, phrase: int) -> np.ndarray:
        """[views, heads, sentences]."""
        return np.concatenate([self.pooled.asking, self.pooled.attention[phrase]])

    def levels(self, phrase: int, source: np.ndarray) -> np.ndarray:
        """[views, heads]: the log of the attention on the likely source."""
        return np.log(self.views(phrase) @ source.astype(np.float32) + _FLOOR)

    def phrase_words(self, phrase: int) -> dict[str, np.ndarray]:
        if phrase not in self._worded:
            own, overlap = self.sample.phrases[phrase], self._overlap
            # The same words with the opposite sense count as a wrong detail, not as a match.
            claim, opposed = overlap.claim(own), overlap.opposed(own)
            claimed, claimed_document = overlap.share(claim), overlap.share(claim, "document")
            about = np.maximum(claimed, self._asked_words["asked"])
            about_document = np.maximum(claimed_document, self._asked_words["asked_document"])
            self._worded[phrase] = {
                "words": overlap.words(own) * (1 - opposed),
                "exact": overlap.exact(own) * (1 - opposed),
                "lacks_detail": np.maximum(overlap.lacks_number(own), opposed),
                "lacks_name": overlap.lacks_name(own),
                "quoted": overlap.quoted(own),
                "lead_in": overlap.lead_in(own),
                "like_number": overlap.like_number(own),
                "claimed": claimed,
                "claimed_previous": overlap.share(claim, "previous"),
                "claimed_document": claimed_document,
                "claimed_near": overlap.near(own, claim),
                "asked_near": overlap.near(own, overlap.question),
                "about": np.sqrt(about),
                "about_document": about_document,
                "about_behind": about - about.max(),
            }
        return self._worded[phrase]

    @cached_property
    def _asked_words(self) -> dict[str, np.ndarray]:
        overlap, sentences = self._overlap, self.sample.sentences
        return {
            "asked": overlap.share(overlap.question),
            "asked_previous": overlap.share(overlap.question, "previous"),
            "asked_document": overlap.share(overlap.question, "document"),
            # Where there is little to look at, any sentence gets much attention.
            "size": np.full(len(sentences), np.log(min(len(sentences), _MANY_SENTENCES))),
        }


def _attention(views: tuple[str, ...], attention: np.ndarray, mixes: Mixes) -> dict[str, np.ndarray]:
    """For each view, how much attention a sentence gets, and how far it is behind the one that gets most."""
    features: dict[str, np.ndarray] = {}
    for view, by_head in zip(views, attention, strict=True):
        heads = np.flatnonzero(mixes[view])
        level = np.log(mixes[view][heads] @ by_head[heads].astype(float) + _FLOOR)
        features |= {view: level, f"{view}_behind": level - level.max()}
    return features
