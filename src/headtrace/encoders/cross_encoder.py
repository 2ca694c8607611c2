"""The small cross-encoder that helps the heads to rank documents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headtrace.backends.protocols import LanguageModel
from headtrace.defaults import CROSS_ENCODER
from headtrace.encoders import passage_scorer_for
from headtrace.errors import ModelError
from headtrace.text.documents import Document
from headtrace.text.words import is_english

_MOSTLY = 0.75  # not all, since a table or a list of names can pass for another language


@dataclass(frozen=True)
class CrossEncoder:
    """It is loaded on first use. If that fails, it is an error, and the next call tries again."""

    beside: LanguageModel

    def logits(self, question: str, documents: Sequence[Document]) -> np.ndarray:
        """One for each document."""
        scorer = passage_scorer_for(self.beside, CROSS_ENCODER)
        try:
            return scorer.scores(question, list(map(titled, documents)))
        except ModelError as error:
            raise ModelError(
                f"Cannot load the cross-encoder {CROSS_ENCODER!r}: {error.__cause__ or error}\nDownload it "
                "once, or rank by heads alone with cross_encoder=False or --no-cross-encoder."
            ) from error

    def if_understood(self, question: str, documents: Sequence[Document]) -> np.ndarray | None:
        """The same, or None for another language than its own."""
        return self.logits(question, documents) if is_understood(question, documents) else None


def is_understood(question: str, documents: Sequence[Document]) -> bool:
    """The cross-encoder knows only English."""
    english = [is_english(titled(document)) for document in documents if document.text.strip()]
    return is_english(question) and sum(english) > _MOSTLY * len(english)


def titled(document: Document) -> str:
    """Its text, after its title if it has one."""
    return f"{document.title}\n{document.text}" if document.title else document.text
