"""A question, its documents and an answer, cut into the units that results speak of."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from headtrace.callers import kept_by_caller
from headtrace.text.claims import Statement, find_statements
from headtrace.text.documents import Document
from headtrace.text.phrases import Phrase, find_phrases
from headtrace.text.sentences import citable_sentences
from headtrace.text.words import Word, find_words

DOCUMENT_SETS_KEPT = 8  # with their indices: one for each request of a server's batch


@dataclass(frozen=True)
class Sentence:
    """One sentence of one document, with its words."""

    document: int
    start: int
    end: int
    words: tuple[Word, ...]
    title: tuple[Word, ...]  # a document's first sentence stands for its title too


@dataclass(frozen=True)
class Sample:
    """What the judge is asked about. In a stream, only the claims from `start` to `end` are new."""

    question: str
    documents: tuple[Document, ...]
    answer: str
    start: int = 0
    end: int = sys.maxsize

    @cached_property
    def sentences(self) -> tuple[Sentence, ...]:
        """The sentences of all documents, in order: what can be cited."""
        return sentences_of(self.documents)

    @cached_property
    def phrases(self) -> tuple[Phrase, ...]:
        """The parts of the answer that get a verdict."""
        every = find_phrases(self.question, self.answer)
        return tuple(phrase for phrase in every if self.is_due(phrase.claim[1]))

    @cached_property
    def statements(self) -> Sequence[Statement]:
        """Each sentence, bullet, table row and line of code of the answer."""
        return find_statements(self.answer)

    @property
    def opens_with_value(self) -> bool:
        """Whether the first statement is due and, like a short answer, adds one phrase to the question."""
        first = [phrase for phrase in self.phrases if phrase.start < self.statements[0].end]
        return len(first) == 1 and not first[0].is_yes_or_no and bool(self.sentences)

    def is_due(self, end: int) -> bool:
        """Whether a claim that ends here is to be judged."""
        return self.start < end <= self.end

    def sentence_at(self, document: int, start: int, end: int) -> int | None:
        """The index of the sentence that holds most of this range of a document."""
        shared = {
            index: min(end, sentence.end) - max(start, sentence.start)
            for index, sentence in enumerate(self.sentences)
            if sentence.document == document
        }
        return max((index for index in shared if shared[index] > 0), key=shared.__getitem__, default=None)


@kept_by_caller(DOCUMENT_SETS_KEPT)
def sentences_of(documents: tuple[Document, ...]) -> tuple[Sentence, ...]:
    """Kept, since a stream asks again at each of its sentences."""
    sentences = []
    for index, document in enumerate(documents):
        for number, (start, end) in enumerate(citable_sentences(document.text)):
            title = find_words(document.title) if document.title and number == 0 else ()
            sentences.append(Sentence(index, start, end, find_words(document.text, start, end), title))
    return tuple(sentences)
