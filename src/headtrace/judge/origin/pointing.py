"""Which phrase of the documents the retrieval heads look at. They look there even when memory wins."""

from dataclasses import dataclass

import numpy as np

from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import document_span
from headtrace.text.phrases import find_phrases
from headtrace.text.sample import Sample


@dataclass(frozen=True)
class Candidate:
    """A phrase of a document that could come next in an answer."""

    text: str
    tokens: range


def candidates(sample: Sample, prompt: Prompt, said: str) -> list[Candidate]:
    """The documents' phrases that repeat neither the question nor what the answer has `said` so far."""
    found = []
    for sentence in sample.sentences:
        text = sample.documents[sentence.document].text[sentence.start : sentence.end]
        shift = prompt.spans[document_span(sentence.document)][0] + sentence.start
        for phrase in find_phrases(f"{sample.question} {said}", text, new_only=True):
            tokens = prompt.tokens(shift + phrase.start, shift + phrase.end)
            # Heads rest on the prompt's first token when they have nothing to read.
            found.append(Candidate(text[phrase.start : phrase.end], range(max(tokens.start, 1), tokens.stop)))
    return found


def attention_on(found: list[Candidate], row: np.ndarray) -> np.ndarray:
    """[heads, tokens] -> [heads, candidates]."""
    return np.stack([row[:, phrase.tokens.start : phrase.tokens.stop].sum(1) for phrase in found], axis=1)
