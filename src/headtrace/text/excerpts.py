"""Cut a long document into the passages that a search chooses among."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import regex

from headtrace.text.documents import Document, Offsets
from headtrace.text.sentences import citable_sentences, with_line_feeds
from headtrace.text.table_rows import find_tables

_PASSAGE = 700  # characters; a longer sentence is still kept whole
# Runs of lines that may be a table. Text that was taken from HTML has a blank line between its rows.
_ROWS = {
    separator: regex.compile(rf"(?m)(?:^(?=.*[{separator}]).*+\n?{gap})++")
    for separator, gap in (("|", r"\n?"), ("\t", ""), (";", ""), (",", ""))
}
# A line, with its rule in Markdown.
_HEADER = regex.compile(r"[^\r\n]{1,1000}+(?=\r?\n)(?:\r?\n[-:| ]{3,}(?=\r?\n))?")


class Excerpt(NamedTuple):
    """A range of one document. Rows from the middle of a table are read after its header."""

    document: int
    start: int
    end: int
    header: Offsets | None = None

    @property
    def lead(self) -> int:
        """How many characters are read before the range."""
        return self.header[1] - self.header[0] + 1 if self.header else 0

    def cut_from(self, documents: Sequence[Document]) -> Document:
        """What is read, as a document of its own."""
        whole = documents[self.document]
        above = f"{whole.text[slice(*self.header)]}\n" if self.header else ""
        return replace(whole, text=above + whole.text[self.start : self.end], pages=())

    def searched_text(self, documents: Sequence[Document]) -> str:
        """A passage is found by its document's title too."""
        whole = documents[self.document]
        return f"{whole.title or ''}\n{whole.text[self.start : self.end]}"

    def in_whole(self, start: int, end: int) -> Offsets:
        """A range of what is read, in the whole document. One that runs on from the header loses that."""
        if self.header and end < self.lead:
            return self.header[0] + start, self.header[0] + end
        return self.start + max(start - self.lead, 0), self.start + end - self.lead


def header_finder(documents: Sequence[Document]) -> Callable[[Excerpt], Excerpt]:
    """A function that gives an excerpt its header, if it has one. It searches each document only once."""

    @cache
    def text_of(at: int) -> str:
        return with_line_feeds(documents[at].text)

    @cache
    def starts_of_runs(at: int, separator: str) -> list[int]:
        return [rows.start() for rows in _ROWS[separator].finditer(text_of(at))]

    def with_header(excerpt: Excerpt) -> Excerpt:
        at, start, end, _ = excerpt
        text = text_of(at)
        first_line = text[start:end].partition("\n")[0] if text[start - 1 : start] == "\n" else ""
        for starts in (starts_of_runs(at, separator) for separator in _ROWS if separator in first_line):
            header = _HEADER.match(text, starts[bisect_right(starts, start) - 1], start)
            if header:
                table = next(find_tables(f"{header[0]}\n{text[start:end]}"), None)
                if table and table.start == 0 and table.passages and table.passages[0].start > 0:
                    return Excerpt(at, start, end, header.span())
        return excerpt

    return with_header


def passage_ranges(text: str) -> Iterator[Offsets]:
    """Runs of whole sentences, each about a paragraph long."""
    passage = None
    for start, end in citable_sentences(text):
        if passage and end - passage[0] > _PASSAGE:
            yield passage
            passage = None
        passage = (passage[0] if passage else start, end)
    if passage:
        yield passage
