"""Cut a long document into the passages that a search chooses among."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import regex

from headtrace.text.documents import Document
from headtrace.text.prompt import Offsets
from headtrace.text.sentences import citable_sentences
from headtrace.text.table_rows import find_tables

_PASSAGE = 700  # characters; a longer sentence is still kept whole
_LONGEST_HEADER = 1000
# They match backwards. Text that was taken from HTML has a blank line between its rows.
_ROWS_ABOVE = {
    separator: regex.compile(rf"(?rm)(?:(?=.*[{separator}])^.*+\n{gap})++")
    for separator, gap in (("|", r"\n?"), ("\t", ""), (";", ""), (",", ""))
}
_HEADER = regex.compile(r"[^\r\n]+(?:\r?\n[-:| ]{3,}(?=\r?\n))?")  # with its rule, in Markdown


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

    def with_header(self, documents: Sequence[Document]) -> Self:
        """The same with its header, if it has one."""
        text = documents[self.document].text
        for rows_above in _ROWS_ABOVE.values():
            rows = rows_above.match(text, 0, self.start)
            header = rows and _HEADER.match(text, rows.start(), self.start)
            if header and len(header[0]) <= _LONGEST_HEADER:
                table = next(find_tables(f"{header[0]}\n{text[self.start : self.end]}"), None)
                if table and table.start == 0 and table.passages and table.passages[0].start > 0:
                    return self._replace(header=header.span())
        return self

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
