"""Read OpenTelemetry's spans, in the conventions of several tools."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any
from unicodedata import normalize

from headtrace.logs.cells import structured
from headtrace.logs.messages import chat_in
from headtrace.logs.otlp import plain_attributes
from headtrace.logs.paths import first_of, is_blank
from headtrace.logs.traces.spans import Fields, Inside, Span, kind_of, text_at, time_of, unquoted

_ITEM = re.compile(r"(.+?)\.(\d{1,6})\.(.+)")
# Attributes by OpenInference's names, OpenTelemetry's, OpenLLMetry's and Langfuse's, the most exact first.
_KIND = ("openinference.span.kind", "langfuse.observation.type", "gen_ai.operation.name", "span_kind")
_INPUT = (
    "llm.input_messages", "gen_ai.input.messages", "gen_ai.prompt", "gen_ai.retrieval.query.text",
    "reranker.query", "langfuse.observation.input", "input.value", "llm.prompts",
)  # fmt: skip
_DOCUMENTS = ("reranker.output_documents", "retrieval.documents")
# A name may have spaces too, but it is short, and does not end as a sentence does.
_PROSE = re.compile(r".*[.!?。！？][\s\"'”’)]*|\s*(\S+\s+){9}.*|.{200,}", re.DOTALL)
_OUTPUT = (
    "llm.output_messages", "gen_ai.output.messages", "gen_ai.completion", "langfuse.observation.output",
    "output.value",
)  # fmt: skip


def open_telemetry(fields: Fields, names: set[str], _: Inside) -> list[Span] | None:
    """An ordinary row that notes its trace's id is no span."""
    if trace := text_at(fields, "context.trace_id", "trace_id"):
        has_attributes = any(name.startswith(("attributes", "genai", "openinference")) for name in names)
        return (
            _spans(fields, trace) if has_attributes or text_at(fields, "context.span_id", "span_id") else []
        )
    stands_alone = first_of(fields, "gen_ai.input.messages", "attributes.gen_ai.input.messages")
    return _spans(fields, "") if stands_alone else None


def _spans(span: Fields, trace: str) -> list[Span]:
    """A span that has both a model's messages and retrieved documents counts as two."""
    flat = {name.removeprefix("attributes."): value for name, value in span.items()}
    events = structured(span.get("events"))
    for holder in [*(events if isinstance(events, list) else ()), span]:
        flat |= plain_attributes(structured(first_of(holder, "attributes")))
    attributes = _listed({normalize("NFKC", name): value for name, value in flat.items()})
    documents = first_of(attributes, *_DOCUMENTS)
    if documents is None and (documents := first_of(attributes, "gen_ai.retrieval.documents")) is not None:
        documents = _ids_apart(structured(documents))
    kind = kind_of(named := first_of(attributes, *_KIND))
    if named is None:
        is_call = first_of(attributes, *_INPUT[:3]) is not None
        kind = "model" if is_call else "retriever" if documents is not None else kind
    given = unquoted(first_of(attributes, *_INPUT))
    if (system := first_of(attributes, "gen_ai.system_instructions")) and (chat := chat_in(given)):
        given = {"system": structured(system), "messages": chat}
    status = text_at(span, "status_code", "status.status_code", "status.code") or ""
    has_failed = status == "2" or status.lower().endswith("error") or first_of(attributes, "error.type")
    cause = text_at(attributes, "status_message", "status.message", "status.description", "error.type")
    whole = Span(
        "an export of OpenTelemetry spans",
        trace,
        text_at(span, "context.span_id", "span_id"),
        text_at(span, "parent_id", "parent_span_id"),
        kind,
        time_of(first_of(span, "start_time", "start_time_unix_nano")),
        given,
        unquoted(first_of(attributes, *_OUTPUT)),
        (cause or "no cause was logged") if has_failed else None,
        span,
    )
    if documents is None:
        return [whole]
    if kind in ("retriever", "reranker"):
        return [replace(whole, output=documents)]
    name = whole.id and f"{whole.id} retrieval"
    within = replace(
        whole, id=name, parent=whole.id or "its span", kind="retriever", input=None, output=documents
    )
    return [whole, within]


def _ids_apart(found: Any) -> list[Any]:
    """OpenTelemetry asks only for each document's id, so a bare string is that, unless it is prose."""
    items = found if isinstance(found, list) else [found]
    return [{"id": item} if isinstance(item, str) and not _PROSE.fullmatch(item) else item for item in items]


def _listed(flat: Fields, depth: int = 3) -> dict[str, Any]:
    """Gather names such as "documents.0.id" into lists."""
    plain: dict[str, Any] = {}
    lists: dict[str, dict[int, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for name, value in flat.items():
        if is_blank(value):
            continue
        if depth and (item := _ITEM.fullmatch(name)):
            lists[item[1]][int(item[2])][item[3]] = value
        else:
            plain[name] = value
    return plain | {
        name: [_listed(items[place], depth - 1) for place in sorted(items)] for name, items in lists.items()
    }
