"""Documents as callers give them, checked and put in one shape."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from headtrace.errors import InputError

_SHAPE = 'a string or {"text": ..., "id"?, "title"?, "url"?, "pages"?}'

Offsets = tuple[int, int]  # a start, and an end that is not included


@dataclass(frozen=True)
class Document:
    """One retrieved text. Offsets in results count code points of `text`."""

    text: str
    id: str | int | None = None
    title: str | None = None
    url: str | None = None
    pages: tuple[int, ...] = ()  # the offset at which each page starts, if it has pages

    def page_at(self, offset: int) -> int | None:
        """The number of the page that holds this offset, from 1, or None if there are no pages."""
        return bisect_right(self.pages, offset) or None


class Place(NamedTuple):
    """A range of one document."""

    document: int
    start: int
    end: int


DocumentLike = str | Mapping[str, Any] | Document


def check_text(value: object, name: str) -> str:
    """Return `value` if it is a string that a tokenizer can read."""
    if not isinstance(value, str):
        raise InputError(f"{name} must be a string, not {type(value).__name__}.")
    try:
        value.encode("utf-8")
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name} has an unpaired surrogate at character {error.start}, so it was decoded wrongly. "
            "Read it again with its true encoding."
        ) from None
    return value


def well_formed(text: str) -> str:
    """With a replacement character for half an emoji, as JavaScript leaves where it cuts a string."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def as_documents(documents: Iterable[DocumentLike]) -> tuple[Document, ...]:
    """Check the caller's documents. Their order and number never change, so indices stay the caller's."""
    if isinstance(documents, str | bytes | Mapping | Document) or not isinstance(documents, Iterable):
        raise InputError(
            f"documents must be a list, not {type(documents).__name__}. "
            "Write [document] for one document and [] for none."
        )
    return tuple(_as_document(item, f"documents[{index}]") for index, item in enumerate(documents))


def _as_document(item: object, name: str) -> Document:
    if isinstance(item, str):
        return Document(check_text(item, name))
    fields = vars(item) if isinstance(item, Document) else item
    if not isinstance(fields, Mapping):
        raise InputError(f"{name} must be {_SHAPE}, not {type(item).__name__}.")
    if "text" not in fields:
        raise InputError(f'{name} has no "text", only {list(fields)}. Give {_SHAPE}.')
    identifier = fields.get("id")
    if identifier is not None and not isinstance(identifier, int):
        # UUIDs and paths are common ids; results must still be plain JSON.
        identifier = check_text(str(identifier), f'{name}["id"]')
    title, url = (
        None if fields.get(key) is None else check_text(fields[key], f'{name}["{key}"]')
        for key in ("title", "url")
    )
    text, pages = check_text(fields["text"], f'{name}["text"]'), fields.get("pages")
    pages = item.pages if isinstance(item, Document) else check_pages(pages, text, f'{name}["pages"]')
    return Document(text, identifier, title, url, pages)


def check_pages(pages: Any, text: str, name: str) -> tuple[int, ...]:
    """Return the offsets at which the pages of `text` start. An empty page starts where the next does."""
    starts = () if pages is None else pages.tolist() if hasattr(pages, "tolist") else pages
    if not isinstance(starts, list | tuple) or not all(map(is_whole, starts)):
        fault = "is not a list of whole numbers"
    elif starts and starts[0] != 0:
        fault = f"begins with {starts[0]}"
    elif list(starts) != sorted(starts):
        fault = "is not in rising order"
    elif starts and starts[-1] > len(text):
        fault = f"has {starts[-1]}, but the text has only {len(text)} characters"
    else:
        return tuple(map(int, starts))
    raise InputError(f"{name} {fault}. Give the offset at which each page starts, as in [0, 1830, 3710].")


def page_offsets_in(record: Mapping[str, Any]) -> list[Any] | None:
    """The `pages` of another tool's record, if they begin as offsets do. Others count or number its pages."""
    pages = record.get("pages")
    return pages if isinstance(pages, list) and pages[:1] == [0] else None


def is_whole(value: object) -> bool:
    """Whether it is an integer, of Python or of NumPy, and no bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)
