"""What each retrieval head looked at while the model wrote a span."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from headtrace.answering.pipeline import Response
from headtrace.profiles.profile import Summary
from headtrace.prompts.prompt_format import document_span
from headtrace.text.documents import Offsets
from headtrace.text.sample import sentences_of

_HEADS, _AROUND = 8, 4  # words shown on each side


@dataclass(frozen=True)
class AttendedWord:
    """The word of the documents that one head attended to most."""

    head: str
    document: int
    before: str
    word: str
    after: str
    weight: float  # on that word
    on_documents: float  # on all their words


def most_attended(
    summary: Summary, response: Response, spans: Iterable[Offsets]
) -> Iterator[list[AttendedWord]]:
    """For each span of the answer's characters, a word for each of the profile's best retrieval heads."""
    observation, passages, documents = (
        response.observation,
        response.offsets.places,
        response.offsets.documents,
    )
    read = documents if passages is None else [place.cut_from(documents) for place in passages]
    prompt = observation.prompt
    places = [(sentence, at) for sentence in sentences_of(tuple(read)) for at in range(len(sentence.words))]
    bounds = np.zeros((len(places), 2), int)
    for number, (sentence, at) in enumerate(places):
        shift, word = prompt.spans[document_span(sentence.document)][0], sentence.words[at]
        tokens = prompt.tokens(shift + word.start, shift + word.end)
        bounds[number] = tokens.start, tokens.stop
    starts, stops = bounds.clip(1).T  # idle heads rest on the first token

    def attended(head: str, attention: np.ndarray) -> AttendedWord:
        before = np.cumsum(np.append(0.0, attention[summary.observed_heads.index(head)]), dtype=float)
        weights = before[stops] - before[starts]
        sentence, at = places[weights.argmax()]
        text, words = read[sentence.document].text, sentence.words
        start, end = words[max(at - _AROUND, 0)].start, words[min(at + _AROUND, len(words) - 1)].end
        around = text[start : words[at].start], words[at].text, text[words[at].end : end]
        document = passages[sentence.document].document if passages else sentence.document
        return AttendedWord(head, document, *around, float(weights.max()), min(float(weights.sum()), 1))

    for first, last in spans:
        said = observation.answer.tokens(first, last)
        attention = observation.predicting(range(said.start, max(said.stop, said.start + 1)))
        yield [attended(head, attention) for head in summary.retrieval_heads[:_HEADS] if places]
