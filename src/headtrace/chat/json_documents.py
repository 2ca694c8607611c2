"""Documents from structured data: a search tool's hits, a record, or the repr of LangChain's documents."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from headtrace.text.documents import Document, check_pages, page_offsets_in

_TEXT_KEYS = ("text", "page_content", "pageContent", "content", "snippet", "passage", "chunk", "body")
_ID_KEYS = ("id", "_id", "doc_id", "document_id", "file_path", "path", "source", "file_name", "filename")
_TITLE_KEYS = ("title", "name", "document_title", "file_name", "filename")
_URL_KEYS = ("url", "link", "href", "source")
# Fields that say where a text is from, or how it was found. They are no evidence.
ABOUT_KEYS = frozenset(
    (*_ID_KEYS, *_TITLE_KEYS, *_URL_KEYS, "file", "page", "page_label", "start_index", "index", "_index",
     "score", "_score", "relevance_score", "distance", "rank", "embedding", "query")
)  # fmt: skip
_NESTED_KEYS = ("metadata", "meta", "_source", "payload", "document")
_LONGEST_REPR = 2**20  # characters; a syntax tree takes far more memory than its text
_DEEPEST = 3


def hits_in(text: str) -> list[Document] | None:
    """The texts that this JSON or Python literal holds, or None if it is a plain record or no literal."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return _hits(_literal(text.strip()), _DEEPEST)
    return None


def record_document(record: Mapping[str, Any]) -> Document:
    """A hit's text with its other facts after it or, for a record that has no text, its JSON."""
    fields = _flat(record)
    if (key := _text_key(fields)) is None:
        return named(_written(record), {key: fields.get(key) for key in ("id", "title", "url")})
    text = _written(fields[key])
    pages = check_pages(page_offsets_in(fields), text, 'A document\'s "pages"')
    said = {key, "pages"} if pages else {key}
    facts = [
        f"{name}: {_written(value)}"
        for name, value in fields.items()
        if name not in said and name not in ABOUT_KEYS and value not in (None, "", [], {})
    ]
    return replace(named("\n".join([text, *facts]), fields), pages=pages)


def named(text: str, fields: Mapping[str, Any]) -> Document:
    """A document with the id, title and URL that these fields give it."""

    def values(keys: tuple[str, ...]) -> list[str]:
        return [
            _written(fields[key]) for key in keys if type(fields.get(key)) in (str, int) and fields[key] != ""
        ]

    identifier = fields["id"] if type(fields.get("id")) is int else next(iter(values(_ID_KEYS)), None)
    url = next((url for url in values(_URL_KEYS) if url.startswith(("http://", "https://"))), None)
    return Document(text, identifier, next(iter(values(_TITLE_KEYS)), None), url)


def _hits(value: Any, depth: int) -> list[Document] | None:
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return [Document(_written(item)) for item in value]
        if all(isinstance(item, dict) for item in value) and any(_text_key(_flat(item)) for item in value):
            return list(map(record_document, value))
    elif isinstance(value, dict) and _text_key(_flat(value)):
        return [record_document(value)]
    elif isinstance(value, dict) and depth:
        for key, inner in value.items():
            # Under any other key, a list of strings is a field of a record, such as its tags.
            is_field = isinstance(inner, list) and inner and isinstance(inner[0], str)
            if is_field and key not in ("results", "documents", "passages", "chunks", "context", "contexts"):
                continue
            if hits := _hits(inner, depth - 1):
                rest = {name: value[name] for name in value if name not in {key, "question", *ABOUT_KEYS}}
                says_more = any(fact not in (None, "", [], {}) for fact in rest.values())
                return [*hits, Document(_written(rest))] if says_more else hits
    return None


def _flat(record: Mapping[str, Any]) -> dict[str, Any]:
    nested = [key for key in _NESTED_KEYS if isinstance(record.get(key), dict)]
    inner = {name: value for key in nested for name, value in record[key].items()}
    return inner | {key: value for key, value in record.items() if key not in nested and value is not None}


def _text_key(fields: Mapping[str, Any]) -> str | None:
    return next((key for key in (*_TEXT_KEYS, "document") if isinstance(fields.get(key), str)), None)


def _written(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode()  # an escape may have stood for half a character


def _literal(text: str) -> Any:
    if not text.startswith(("{", "[")):
        return None
    with suppress(ValueError):
        return json.loads(text)
    if len(text) > _LONGEST_REPR:
        return None
    tree = ast.parse(text, mode="eval").body
    if isinstance(tree, ast.List) and (calls := [item for item in tree.elts if isinstance(item, ast.Call)]):
        # A chain that hands its retriever's output straight to the prompt sends [Document(page_content=...)].
        fields = [{word.arg: ast.literal_eval(word.value) for word in call.keywords} for call in calls]
        return fields if len(calls) == len(tree.elts) else None
    return ast.literal_eval(tree)
