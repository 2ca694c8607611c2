"""The words of some documents, indexed once for all the answers that are judged on them."""

from collections import defaultdict

import numpy as np

from headtrace.callers import kept_by_caller
from headtrace.text.documents import Document
from headtrace.text.postings import Postings
from headtrace.text.sample import DOCUMENT_SETS_KEPT, sentences_of


class WordIndex:
    """Its arrays have an entry for each word of each sentence and title."""

    def __init__(self, documents: tuple[Document, ...]) -> None:
        self.postings: Postings = defaultdict(list)  # by stem: the sentences whose text has it
        sentences = sentences_of(documents)
        for at, sentence in enumerate(sentences):
            for stem in {word.stem for word in sentence.words}:
                self.postings[stem].append(at)
        parts = [part for sentence in sentences for part in (sentence.words, sentence.title)]
        words = [word for part in parts for word in part]
        self._numbers = {stem: at for at, stem in enumerate({word.stem for word in words})}
        self.starts = np.array([word.start for word in words], int)
        self.ends = np.array([word.end for word in words], int)
        self.stems = np.array([self._numbers[word.stem] for word in words], int)
        part_of = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        self.sentences, self.is_title = part_of // 2, part_of % 2 == 1
        self.documents = np.array([sentence.document for sentence in sentences], int)[self.sentences]

    def number_of(self, stem: str) -> int:
        """What stands for it in `stems`, or -1 if no word has it."""
        return self._numbers.get(stem, -1)


@kept_by_caller(DOCUMENT_SETS_KEPT)
def word_index(documents: tuple[Document, ...]) -> WordIndex:
    """The index, kept for a stream's later sentences and for further questions."""
    return WordIndex(documents)
