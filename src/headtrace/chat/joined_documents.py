"""Take apart documents that a client has joined into one text."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from headtrace.chat.json_documents import ABOUT_KEYS, hits_in, named
from headtrace.text.documents import Document

_DOCUMENT_TAGS = ("source", "document", "doc", "passage", "search_result", "chunk")
_CONTENT_TAGS = ("document_content", "document_contents", "source_context", "content", "text")
_NAMING_TAGS = {"source_id": "id", "source": "source", "title": "title", "url": "url"}
_ATTRIBUTE = re.compile(r"""(?<![\w-])([\w-]++)=(?:"([^"]*)"|'([^']*)'|(\w+))""")
_OPENS_LINE = re.compile(r"(?:\A|[\n>:])[ \t]*\Z")
_TAG_OR_END = re.compile(r"\s*+(?:<|\Z)")
_PARAGRAPH = re.compile(r"^(?:[^\S\n]*+\S[^\n]*+\n?)++", re.MULTILINE)
_NUMBERED = re.compile(
    r"^[ \t]*+(?:(?:document|source|passage) ?\[?(\d{1,4})(?:\]:?|:|(?=\r?$))|\[(\d{1,4})\]:?)",
    re.MULTILINE | re.IGNORECASE,
)
_INDENTS = ("    ", "\t")
_KEY = re.compile(r"[ \t]*+([A-Za-z_][\w.-]*+(?: [a-z]++){0,2}): ")


class Element(NamedTuple):
    """`text[start:end]` is the element with its tags."""

    start: int
    end: int
    attributes: str
    content: str


def elements(text: str, name: str) -> list[Element]:
    """The elements of one name. Clients escape nothing, so this is no XML parser."""
    opening = re.compile(rf"""<{name}(\s(?:"[^"<\n]{{0,500}}+"|[^<>]){{0,500}}+)?>""")
    closing, position = f"</{name}>", 0
    found: list[tuple[re.Match[str], int]] = []
    while (end := text.find(closing, position)) >= 0:
        if tags := list(opening.finditer(text, position, end)):
            # Instructions mention the tag within a sentence, and a document may do so too.
            real = (tag for tag in tags if _OPENS_LINE.search(text[max(tag.start() - 40, 0) : tag.start()]))
            tag = next(real, tags[-1])
            if tag[1] or tag.end() < end:
                found.append((tag, end))
        elif found and _TAG_OR_END.match(text, end + len(closing)):
            found[-1] = found[-1][0], end  # the earlier closing tag was the document's own text
        position = end + len(closing)
    return [
        Element(tag.start(), end + len(closing), tag[1] or "", text[tag.end() : end]) for tag, end in found
    ]


def outermost(text: str, names: Iterable[str] = _DOCUMENT_TAGS) -> list[Element]:
    """The elements of whichever of these names comes first."""
    kinds = filter(None, (elements(text, name) for name in names))
    return min(kinds, key=lambda kind: kind[0].start, default=[])


def tagged_document(element: Element) -> Document:
    """As Open WebUI writes it, with attributes, or as Anthropic advises, with inner elements."""
    pairs = _ATTRIBUTE.findall(element.attributes)
    fields, text = {key: html.unescape("".join(values)) for key, *values in pairs}, element.content.strip()
    if text.startswith("<") and (inner := outermost(text, _CONTENT_TAGS)):
        around = text[: inner[0].start] + text[inner[-1].end :]
        names = {
            key: found[0].content.strip()
            for tag, key in _NAMING_TAGS.items()
            if (found := elements(around, tag))
        }
        if names or not around.strip():
            fields, text = names | fields, "\n\n".join(part.content.strip() for part in inner)
    return named(text, {"id": fields.get("index"), "name": fields.get("source")} | fields)


def paragraphs(text: str) -> list[re.Match[str]]:
    """The runs of lines that are not blank."""
    return list(_PARAGRAPH.finditer(text))


def marked_documents(text: str) -> list[Document] | None:
    """The documents, if tags, JSON, numbers or lines of metadata show where each begins."""
    if (tagged := outermost(text)) and text.lstrip().startswith("<") and text.rstrip().endswith(">"):
        return list(map(tagged_document, tagged))
    if (hits := hits_in(text)) is not None:
        return hits
    return _numbered(text) or _headed(text)


def split_documents(text: str) -> list[Document]:
    """Without any mark, each paragraph is a document."""
    if (marked := marked_documents(text)) is not None:
        return marked
    parts = paragraphs(text)
    if len(parts) == 1 and all(line.startswith(_INDENTS) for line in parts[0][0].splitlines()):
        return [Document(line.strip()) for line in parts[0][0].splitlines()]
    # A loop in a Jinja template indents the first line of each document, and not its later paragraphs.
    indented = [part for part in parts if part[0].startswith(_INDENTS)]
    starts = indented if indented and indented[0] is parts[0] else parts
    pieces = _pieces(text, [part.start() for part in starts])
    return [Document(piece) for piece in pieces if piece.strip("-=*_")]


def _pieces(text: str, starts: list[int]) -> Iterator[str]:
    return (text[start:end].strip() for start, end in pairwise([*starts, len(text)]))


def _numbered(text: str) -> list[Document] | None:
    """After "Document 1:" or "[1]". A number out of turn is a document's own text."""
    heads: list[re.Match[str]] = []
    for head in _NUMBERED.finditer(text):
        if not heads or int(head[1] or head[2]) == int(heads[-1][1] or heads[-1][2]) + 1:
            heads.append(head)
    if not heads or text[: heads[0].start()].strip():
        return None
    ends = [*(head.start() for head in heads[1:]), len(text)]
    return [
        Document(text[head.end() : end].strip(), head[1] or head[2])
        for head, end in zip(heads, ends, strict=True)
    ]


def _headed(text: str) -> list[Document] | None:
    """LlamaIndex leads each node with lines such as "file_path: ...", and the node may have paragraphs."""
    parts = paragraphs(text)
    keys = [match[1] if (match := _KEY.match(part[0])) else "" for part in parts]
    # A capitalised key, such as "Note", is prose unless it leads the text and comes again.
    first = keys[0] if keys else ""
    first = first if first.islower() or first.lower() in ABOUT_KEYS or keys.count(first) > 1 else ""
    heads = [at for at, key in enumerate(keys) if key and (key == first or key in ABOUT_KEYS)]
    if not heads:
        return None
    starts = [parts[at].start() for at in (*range(heads[0]), *heads)]
    return list(map(_without_head, _pieces(text, starts)))


def _without_head(node: str) -> Document:
    head, *body = paragraphs(node)
    fields, facts = {}, []
    for line in head[0].splitlines():
        if (key := _KEY.match(line)) and key[1] in ABOUT_KEYS:
            fields[key[1]] = line[key.end() :].strip()
        else:
            facts.append(line)
    if not fields or not (body or facts):
        return Document(node)
    text = "\n\n".join(filter(None, ["\n".join(facts), node[head.end() :].strip()]))
    return named(text, fields)
