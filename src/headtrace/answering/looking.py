"""What each retrieval head looked at while the model wrote a span."""

from dataclasses import dataclass

from headtrace.answering.turn import Draft, Turn
from headtrace.engine import Head
from headtrace.results import Span
from headtrace.text.prompt_format import document_span

_HEADS, _AROUND = 8, 4  # words shown on each side


@dataclass(frozen=True)
class Look:
    """The word of the documents that one head attended to most."""

    head: Head
    document: int
    before: str
    word: str
    after: str
    weight: float  # on that word
    on_documents: float  # on all their words


def looks(turn: Turn, draft: Draft, span: Span) -> list[Look]:
    prompt, recording = turn.prompt, draft.recording
    places = [
        (sentence, at) for sentence in draft.reading.exchange.sentences for at in range(len(sentence.words))
    ]
    columns = []
    for sentence, at in places:
        shift, word = prompt.spans[document_span(sentence.document)][0], sentence.words[at]
        tokens = prompt.tokens(shift + word.start, shift + word.end)
        columns.append(slice(max(tokens.start, 1), tokens.stop))  # idle heads rest on the first token
    said = draft.answer.tokens(span.start, span.end)
    first = len(prompt.ids) - 1 + said.start - recording.rows.start
    found = []
    for head in map(Head.parse, turn.profile.summary.retrieval_heads[:_HEADS] if places else ()):
        row = recording.pattern(head)[first : first + max(len(said), 1)].mean(0).numpy()
        weights = [float(row[own].sum()) for own in columns]
        sentence, at = places[weights.index(max(weights))]
        text, words = turn.documents[sentence.document].text, sentence.words
        start, end = words[max(at - _AROUND, 0)].start, words[min(at + _AROUND, len(words) - 1)].end
        around = text[start : words[at].start], words[at].text, text[words[at].end : end]
        found.append(Look(head, sentence.document, *around, max(weights), min(sum(weights), 1)))
    return found
