"""Check each claim of an answer against its documents, and tell where its words came from."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headtrace.errors import HeadtraceError, InputError, ModelError, ProfileError, PromptTooLongError

if TYPE_CHECKING:
    from headtrace.answering.tracer import Tracer
    from headtrace.documents.reading import read_documents
    from headtrace.results import Result
    from headtrace.text.documents import Document
    from headtrace.training.origin.calibration import calibrate

__all__ = [
    "Document",
    "HeadtraceError",
    "InputError",
    "ModelError",
    "ProfileError",
    "PromptTooLongError",
    "Result",
    "Tracer",
    "calibrate",
    "read_documents",
]

# Imported on first use, since torch takes seconds to load and `headtrace --help` needs none of it.
_LAZY = {
    "Document": "text.documents",
    "Result": "results",
    "Tracer": "answering.tracer",
    "calibrate": "training.origin.calibration",
    "read_documents": "documents.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'headtrace' has no attribute {name!r}")
    return getattr(import_module(f"headtrace.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
