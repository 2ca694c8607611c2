"""What each retrieval head looked at while the model wrote a span."""

from dataclasses import dataclass

from headtrace.answering.pipeline import Response
from headtrace.profiles.profile import Summary
from headtrace.prompts.prompt_format import document_span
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


def most_attended(summary: Summary, response: Response, first: int, last: int) -> list[AttendedWord]:
    """One for each of the profile's best retrieval heads, for the answer's characters `first:last`."""
    observation, passages, documents = (
        response.observation,
        response.offsets.places,
        response.offsets.documents,
    )
    read = documents if passages is None else [place.cut_from(documents) for place in passages]
    prompt = observation.prompt
    places = [(sentence, at) for sentence in sentences_of(tuple(read)) for at in range(len(sentence.words))]
    columns = []
    for sentence, at in places:
        shift, word = prompt.spans[document_span(sentence.document)][0], sentence.words[at]
        tokens = prompt.tokens(shift + word.start, shift + word.end)
        columns.append(slice(max(tokens.start, 1), tokens.stop))  # idle heads rest on the first token
    said = observation.answer.tokens(first, last)
    attention = observation.predicting(range(said.start, max(said.stop, said.start + 1)))
    found = []
    for head in summary.retrieval_heads[:_HEADS] if places else ():
        row = attention[summary.observed_heads.index(head)]
        weights = [float(row[own].sum()) for own in columns]
        sentence, at = places[weights.index(max(weights))]
        text, words = read[sentence.document].text, sentence.words
        start, end = words[max(at - _AROUND, 0)].start, words[min(at + _AROUND, len(words) - 1)].end
        around = text[start : words[at].start], words[at].text, text[words[at].end : end]
        document = passages[sentence.document].document if passages else sentence.document
        found.append(AttendedWord(head, document, *around, max(weights), min(sum(weights), 1)))
    return found
