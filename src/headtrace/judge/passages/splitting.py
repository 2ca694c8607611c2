"""A document as pieces of evidence: sentences, table rows and fields, each worded to be read on its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import regex

from headtrace.callers import kept_by_caller
from headtrace.judge.passages.json_fields import find_json
from headtrace.judge.passages.setting_lines import find_settings
from headtrace.text.plain_words import Passage, Structure, plain_text
from headtrace.text.sentences import LONGEST_SENTENCE, citable_sentences, pieces, with_line_feeds
from headtrace.text.table_rows import find_tables

_FENCE = regex.compile(r"(?m)^[ \t]*+(?:```|~~~)[\w+-]*+(?=[ \t]*+\r?$)")
_MARGIN = regex.compile(r"(?m)(?<=^[ \t]{0,12})\|(?=[^|\n]*$)")  # as pydoc draws, and no table's
_LINE = regex.compile(r"(?m)^[ \t]*+\S.*")
_HEADING = regex.compile(r" {0,3}#{1,6}[ \t]+(.+)|\*\*([^*]+)(?<![.:!])\*\*\s*$")
_UNDERLINE = regex.compile(r"\n(?:={3,}|-{3,})[ \t]*\r?(?:\n|\Z)")
_ITEM = regex.compile(r"[ \t]*+(?:[-*+•]|\d{1,3}[.)]|\(?[a-z]\))[ \t]")
# A speaker, perhaps after a time, or an option or a term that is set off by spaces.
_LINE_HEAD = regex.compile(
    r"(?P<indent>[ \t]*+)(?P<label>(?:[\[(]?[\d:]{4,8}[\])]? )?\p{Lu}[\w.'-]*(?: [\w.'()-]+){0,3}:(?= )"
    r"|\S+(?: \S+){0,4}(?=  ))?"
)
_LONGEST_LABEL = 80
_LONGEST_LEAD = 160  # anything longer would crowd out the evidence


def find_passages(text: str) -> list[Passage]:
    """Return the sentences, table rows and fields of `text`, in order and without overlap."""
    return list(_find_passages(with_line_feeds(text)))


@kept_by_caller(128)
def _find_passages(text: str) -> tuple[Passage, ...]:
    prose, passages = text, []
    for find in (find_json, find_tables, find_settings):
        structures = list(find(prose))
        passages += [passage for structure in structures for passage in structure.passages]
        prose = _blank(prose, structures)
    if passages:
        prose = _FENCE.sub(lambda fence: " " * len(fence[0]), prose)
    prose = _MARGIN.sub(" ", prose)
    passages += [
        Passage(start, end, plain_text(_MARGIN.sub(" ", text[start:end]), text) or text[start:end])
        for start, end in citable_sentences(prose)
    ]
    led = _with_leads(text, sorted(passages, key=lambda passage: passage.start))
    return tuple(piece for passage in _with_labels(text, led) for piece in _pieces(text, passage))


def _pieces(text: str, passage: Passage) -> Iterator[Passage]:
    """A huge row or list, in parts among which the heads can choose."""
    if passage.end - passage.start <= LONGEST_SENTENCE:
        yield passage
        return
    # A row or field is worded with its name first.
    lead = passage.lead if passage.kind == "sentence" else passage.text[:_LONGEST_LEAD].partition(":")[0]
    for start, end in pieces(text, passage.start, passage.end):
        yield Passage(start, end, plain_text(text[start:end]) or text[start:end], lead, passage.kind)


def _blank(text: str, structures: list[Structure]) -> str:
    """The text with an empty line of the same length in place of each structure, so that offsets hold."""
    parts, position = [], 0
    for start, end, _ in structures:
        parts += [text[position:start], "\n\n".ljust(end - start)[: end - start]]
        position = end
    return "".join(parts) + text[position:]


def _with_leads(text: str, passages: list[Passage]) -> Iterator[Passage]:
    """Give each passage its heading, and after that its list's lead-in or its table's caption."""
    lines = _LINE.finditer(text)
    fences = {fence.start() for fence in _FENCE.finditer(text)}
    heading = introduction = ""
    line_end = 0
    in_fence = in_list = is_heading = is_comment = False
    previous = Passage(0, 0, "")
    for passage in passages:
        while passage.start >= line_end and (line := next(lines, None)):
            after_blank = text.count("\n", line_end, line.start()) > 1
            line_end = line.end()
            if is_comment and after_blank:
                heading, is_comment = "", False
            in_fence ^= line.start() in fences
            if passage.start >= line_end:
                continue
            was_heading, was_in_list = is_heading, in_list
            title = _title(text, line) if passage.kind == "sentence" and not in_fence else ""
            is_heading = bool(title)
            if is_heading:
                heading, is_comment = title if len(title) <= _LONGEST_LEAD else "", False
            elif was_heading and passage.kind == "field" and not after_blank and not in_fence:
                is_comment = True  # a "#" line right above settings speaks only for its own group
            in_list = bool(_ITEM.match(line[0])) or (in_list and line[0][0] in " \t")
            above = previous.text if previous.kind == "sentence" and not was_heading else ""
            above = above if len(above) <= _LONGEST_LEAD else ""
            if passage.kind == "row":
                introduction = introduction if previous.kind == "row" else above
            elif in_list and not was_in_list:
                introduction = above if above.endswith(":") else ""
            elif not in_list:
                introduction = ""
        previous = passage
        lead = heading or introduction
        if heading and introduction:
            lead = f"{heading.rstrip('.:')}. {introduction}"
        yield replace(passage, lead=lead) if lead and not passage.lead and not is_heading else passage


def _with_labels(text: str, passages: Iterable[Passage]) -> Iterator[Passage]:
    """Add to a sentence's lead who speaks it, or the option or term under which it is indented."""
    hanging: list[tuple[int, str]] = []  # the lines that are open, each with its indentation and its label
    own, end = "", 0
    for passage in passages:
        if (newline := text.rfind("\n", end, passage.start)) >= 0 or not end:
            line = _LINE_HEAD.match(text, newline + 1)
            assert line is not None
            indent, own = len(line["indent"].expandtabs()), ""
            hanging = [above for above in hanging if above[0] < indent]
            label = hanging[-1][1] if hanging else ""
            own = " ".join((line["label"] or "").split())
            hanging.append((indent, own or (passage.text if len(passage.text) <= _LONGEST_LABEL else label)))
        else:
            label = own or (hanging[-2][1] if len(hanging) > 1 else "")
        end = passage.end
        is_new = label and passage.kind == "sentence" and label.rstrip(".:") not in passage.lead
        lead = f"{passage.lead.rstrip('.:')}. {label}".removeprefix(". ").rstrip(":") + ":"
        yield replace(passage, lead=lead) if is_new else passage


def _title(text: str, line: regex.Match[str]) -> str:
    """The words of a line that is a heading, and otherwise nothing."""
    if heading := _HEADING.match(line[0]):
        return plain_text(heading[1] or heading[2]).rstrip("# ")
    return plain_text(line[0]) if _UNDERLINE.match(text, line.end()) else ""
