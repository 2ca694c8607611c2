"""A question, its documents and an answer, cut into the units that results speak of."""

from dataclasses import dataclass
from functools import cached_property

from headtrace.text.documents import Document
from headtrace.text.phrases import Phrase, find_phrases
from headtrace.text.sentences import split_sentences
from headtrace.text.words import Word, find_words


@dataclass(frozen=True)
class Sentence:
    document: int
    start: int
    end: int
    words: tuple[Word, ...]
    title: tuple[Word, ...]  # a document's first sentence stands for its title too


@dataclass(frozen=True)
class Exchange:
    question: str
    documents: tuple[Document, ...]
    answer: str

    @cached_property
    def sentences(self) -> tuple[Sentence, ...]:
        """The sentences of all documents, in order: what can be cited."""
        sentences = []
        for index, document in enumerate(self.documents):
            for number, (start, end) in enumerate(split_sentences(document.text)):
                title = find_words(document.title) if document.title and number == 0 else ()
                sentences.append(Sentence(index, start, end, find_words(document.text, start, end), title))
        return tuple(sentences)

    @cached_property
    def phrases(self) -> tuple[Phrase, ...]:
        """The parts of the answer that get a verdict."""
        return find_phrases(self.question, self.answer)

    def sentence_at(self, document: int, start: int, end: int) -> int | None:
        """The index of the sentence that holds most of this range of a document."""
        shared = {
            index: min(end, sentence.end) - max(start, sentence.start)
            for index, sentence in enumerate(self.sentences)
            if sentence.document == document
        }
        return max((index for index in shared if shared[index] > 0), key=shared.__getitem__, default=None)
