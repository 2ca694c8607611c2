"""The small cross-encoder that helps the heads to rank documents."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headtrace.backends.engines import passage_scorer_for
from headtrace.backends.seams import LanguageModel
from headtrace.defaults import CROSS_ENCODER
from headtrace.errors import ModelError
from headtrace.text.documents import Document
from headtrace.text.words import is_english

_MOSTLY = 0.75  # not all, since a table or a list of names can pass for another language


@dataclass
class CrossEncoder:
    """It is loaded on first use. If that fails, it warns once, so that offline programs still run."""

    beside: LanguageModel
    has_failed: bool = False

    def logits(self, question: str, documents: Sequence[Document]) -> np.ndarray | None:
        """One for each document, or None if it cannot be loaded."""
        if self.has_failed:
            return None
        try:
            return passage_scorer_for(self.beside, CROSS_ENCODER).scores(
                question, list(map(titled, documents))
            )
        except ModelError as error:
            self.has_failed = True
            logging.getLogger("headtrace").warning(
                "Cannot load the cross-encoder %r: %s\nDocuments are ranked by heads alone. "
                "cross_encoder=False or --no-cross-encoder does that without this warning.",
                CROSS_ENCODER,
                error.__cause__,
            )
            return None


def is_understood(question: str, documents: Sequence[Document]) -> bool:
    """The cross-encoder knows only English."""
    english = [is_english(titled(document)) for document in documents if document.text.strip()]
    return is_english(question) and sum(english) > _MOSTLY * len(english)


def titled(document: Document) -> str:
    """Its text, after its title if it has one."""
    return f"{document.title}\n{document.text}" if document.title else document.text
