"""The words of some documents, indexed once for all the answers that are judged on them."""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from headtrace.text.documents import Document
from headtrace.text.sample import DOCUMENT_SETS_KEPT, sentences_of


class WordIndex:
    """Its arrays have an entry for each word of each sentence and title."""

    def __init__(self, documents: tuple[Document, ...]) -> None:
        self.holders: dict[str, list[int]] = defaultdict(list)  # by stem: the sentences whose text has it
        self._numbers: dict[str, int] = {}
        entries = []
        for at, sentence in enumerate(sentences_of(documents)):
            for stem in {word.stem for word in sentence.words}:
                self.holders[stem].append(at)
            for is_title, words in enumerate((sentence.words, sentence.title)):
                numbers = [self._numbers.setdefault(word.stem, len(self._numbers)) for word in words]
                entries += [
                    (word.start, word.end, number, at, sentence.document, is_title)
                    for word, number in zip(words, numbers, strict=True)
                ]
        columns = np.array(entries, int).reshape(-1, 6).T
        self.starts, self.ends, self.stems, self.sentences, self.documents = columns[:5]
        self.is_title = columns[5].astype(bool)

    def number_of(self, stem: str) -> int:
        """What stands for it in `stems`, or -1 if no word has it."""
        return self._numbers.get(stem, -1)


@lru_cache(maxsize=DOCUMENT_SETS_KEPT)
def word_index(documents: tuple[Document, ...]) -> WordIndex:
    """The index, kept for a stream's later sentences and for further questions."""
    return WordIndex(documents)
