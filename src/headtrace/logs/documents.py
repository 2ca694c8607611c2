"""The documents in a cell, whichever tool wrote them."""

import re
from itertools import repeat
from typing import Any

from headtrace.logs.cells import as_text, items_in
from headtrace.logs.names import bare
from headtrace.logs.paths import is_blank
from headtrace.text.documents import Document, as_documents, page_offsets_in

# Bars that are part of the text: "or" in code, a line that opens with one, or two lines with spaced ones.
_TABLE = re.compile(r"\|\||^[ \t]*\|| \| [^\n|]*\n\s*[^\n|]* \| ", re.MULTILINE)
_DEEPEVAL = re.compile(r"deepeval_source=(.*?),deepeval_context=", re.DOTALL)
_NEXT_DEEPEVAL = re.compile(r"\|(?=deepeval_source=)")
_TEXT_KEYS = ("text", "pagecontent", "content", "passage", "snippet", "documentcontent", "data")
_ID_KEYS = ("id", "docid", "nodeid", "chunkid", "documentid")
# LlamaIndex's, LangChain's and OpenInference's wrappers around a document's own fields.
_WRAPPERS = ("node", "kwargs", "document")
# Objects whose fields count as the document's, unless it has them too. Later ones rank higher.
_NESTED = ("metadata", "meta", "data", "text_resource")


def documents_in(value: Any, may_be_joined: bool = True) -> tuple[Document, ...]:
    """The documents of one cell. With `may_be_joined`, bars in plain text part several."""
    if is_blank(value):
        return ()
    if isinstance(value, str):
        is_joined = may_be_joined and not _TABLE.search(value)
        is_marked = not is_joined and _DEEPEVAL.match(value)
        value = _NEXT_DEEPEVAL.split(value) if is_marked else items_in(value, "|" if is_joined else None)
        value = value[0] if len(value) == 1 and isinstance(value[0], dict) else value
    if isinstance(value, dict) and isinstance(value.get("sentences"), list):  # HotpotQA, by columns
        titles = value["title"] if isinstance(value.get("title"), list) else repeat(None)
        value = list(zip(titles, value["sentences"], strict=False))
    if isinstance(value, dict) and value and all(str(key).isdecimal() for key in value):
        value = [value[key] for key in sorted(value, key=int)]  # dotted names, made into nested objects
    return as_documents(map(_document, value if isinstance(value, list) else [value]))


def _document(item: Any) -> Any:
    if isinstance(item, list | tuple) and len(item) == 2:
        if isinstance(item[1], list):  # HotpotQA
            return {"title": item[0], "text": " ".join(str(sentence).strip() for sentence in item[1])}
        if isinstance(item[0], dict) and isinstance(item[1], int | float):  # a hit with its score
            item = item[0]
    if isinstance(item, str) and (marker := _DEEPEVAL.match(item)):
        return {"text": item[marker.end() :], "id": marker[1] or None}
    if not isinstance(item, dict):
        return as_text(item) if isinstance(item, int | float) else item
    own = next((item[key] for key in _WRAPPERS if isinstance(item.get(key), dict)), item)
    layers = [*(own[key] for key in _NESTED if isinstance(own.get(key), dict)), own]
    fields = {bare(key): value for layer in layers for key, value in layer.items() if not is_blank(value)}
    texts = [fields[key] for key in _TEXT_KEYS if key in fields and not isinstance(fields[key], dict)]
    texts += [value for key, value in own.items() if bare(key) in _TEXT_KEYS and isinstance(value, str)]
    if not texts:
        return item
    identifier = next((fields[key] for key in _ID_KEYS if key in fields), None)
    labels = {key: as_text(fields[key]) for key in ("title", "url") if key in fields}
    return {"text": texts[0], "id": identifier, "pages": page_offsets_in(fields)} | labels
