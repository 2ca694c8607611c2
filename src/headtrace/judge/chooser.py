"""The passage chooser: which document answers the question, by each head's attention on its sentences."""

import math

import numpy as np
from pydantic import BaseModel
from scipy.special import logsumexp

from headtrace.judge.observation import Observation
from headtrace.prompts.prompt_format import asking_rows, document_span
from headtrace.text.sample import Sample
from headtrace.text.words import find_words

EMPTY_QUESTION = "N/A"  # after arXiv 2410.02642
_FLOOR = 1e-3  # attention below this is noise
_PASSAGE = 1000  # characters


class Chooser(BaseModel):
    """A softmax over the sentences. Unlike the origin probes, it gives each head weights of its own."""

    heads: list[str]
    weights: tuple[list[float], list[float]]  # for each view of `sentence_attention`, one for each head
    rows: int  # that it was trained on

    def logits(
        self, sample: Sample, asked: np.ndarray, unasked: np.ndarray, prior: np.ndarray | float = 0.0
    ) -> dict[int, float]:
        """For each document that has text, how far the question lifts its best passage.

        `asked` and `unasked` are `sentence_attention` in our heads, with the question and with an empty one.
        What a passage draws by its place, length or style is in both, and cancels. `prior` has other
        evidence on each sentence, as logits.
        """
        ours, idle = np.tensordot(self.weights, asked) + prior, np.tensordot(self.weights, unasked)
        owners, logits = np.array([sentence.document for sentence in sample.sentences]), {}
        for document in np.unique(owners).tolist():
            own = np.flatnonzero(owners == document)
            count = min(math.ceil(len(sample.documents[document].text) / _PASSAGE), len(own))
            logits[document] = max(
                logsumexp(ours[at]) - logsumexp(idle[at]) for at in np.array_split(own, count)
            )
        return logits


def sentence_attention(sample: Sample, observation: Observation) -> np.ndarray:
    """[2, heads, sentences]: the log of the attention from the question, and from the prompt's ending.

    Words of the question do not count. A retriever's distractors have those too, while an answer is new.
    """
    prompt, asked = observation.prompt, {word.stem for word in find_words(sample.question)}
    owners = np.full(len(prompt.ids), -1)
    for at, sentence in enumerate(sample.sentences):
        shift = prompt.spans[document_span(sentence.document)][0]
        for word in sentence.words:
            if word.stem not in asked:
                tokens = prompt.tokens(shift + word.start, shift + word.end)
                owners[max(tokens.start, 1) : tokens.stop] = at  # idle heads rest on the first token
    sums, question = observation.summed(owners, len(sample.sentences)), asking_rows(prompt)
    views = question, range(question.stop - 1, len(prompt.ids))
    return np.log(np.stack([sums[:, observation.rows(rows)].mean(1) for rows in views]) + _FLOOR)
