"""One shape for a step of a trace, and a reader for each tool's rows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal
from unicodedata import normalize

from headtrace.logs.cells import as_text, structured
from headtrace.logs.messages import chat_in
from headtrace.logs.names import NAMES, bare, is_documents, is_question
from headtrace.logs.otlp import plain_attributes
from headtrace.logs.paths import first_of, is_blank
from headtrace.logs.raw import MAX_DEPTH

# A "helper", unlike a chain or an agent, cannot be the application whose steps lie beside it.
Kind = Literal["model", "retriever", "reranker", "helper", "chain", "other"]
Fields = Mapping[str, Any]
BATCH = "an OpenAI batch"
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["llm", "chatmodel", "generation", "chat", "textcompletion", "generatecontent"], "model"),
    **dict.fromkeys(["retriever", "retrieval"], "retriever"),
    "reranker": "reranker",
    **dict.fromkeys(["chain", "agent", "invokeagent", "invokeworkflow"], "chain"),
    **dict.fromkeys(["tool", "executetool", "embedding", "embeddings", "prompt", "parser"], "helper"),
    **dict.fromkeys(["event", "guardrail", "evaluator"], "helper"),
}
_OWN_QUESTIONS = {*NAMES["question"][0], "messages"}
_LANGFUSE_TYPES = {*_KINDS, "span"}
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


@dataclass(frozen=True)
class Span:
    """A step of a trace. Its input and output are as the tool logged them."""

    source: str  # the kind of log, as a note names it
    trace: str
    id: str | None
    parent: str | None
    kind: Kind
    start: float | None
    input: Any
    output: Any
    error: str | None
    fields: Fields  # the whole row

    @property
    def has_content(self) -> bool:
        """Whether it is about an answer, unlike a health check or a query to a database."""
        return (
            self.kind in ("model", "retriever", "reranker")
            or self.input is not None
            or self.output is not None
        )


def spans_in(fields: Fields, depth: int = MAX_DEPTH) -> list[Span]:
    """The spans that a row is or holds. An ordinary row has none, even if it notes its trace's id."""
    names = set(map(bare, fields))
    has_question = any(map(is_question, names))
    if not depth or names & _OWN_QUESTIONS or (has_question and any(map(is_documents, names))):
        return []
    if "runtype" in names and names & {"inputs", "outputs", "parentrunid", "parentrunids"}:
        run = _langsmith(fields)
        return [run, *_inside(fields, "child_runs", depth, trace_id=run.trace, parent_run_id=run.id)]
    if "customid" in names and names & {"body", "response", "error"} and not has_question:
        return [_batch(fields)]
    kind = _name(fields, "type") or ""
    if "traceid" in names and (kind.isupper() or bare(kind) in _LANGFUSE_TYPES) and "attributes" not in names:
        return [_langfuse(fields)]
    if "observations" in names and names & {"trace", "input"}:
        return list(_langfuse_trace(fields, depth))
    if trace := _name(fields, "context.trace_id", "trace_id"):
        has_attributes = any(name.startswith(("attributes", "genai", "openinference")) for name in names)
        is_span = has_attributes or _name(fields, "context.span_id", "span_id")
        return _open_telemetry(fields, trace) if is_span else []
    if first_of(fields, "gen_ai.input.messages", "attributes.gen_ai.input.messages"):
        return _open_telemetry(fields, "")  # a call that stands alone
    # A page of an API's results.
    return [
        span for name in ("data", "runs", "items", "observations") for span in _inside(fields, name, depth)
    ]


def _inside(fields: Fields, name: str, depth: int, **inherited: object) -> list[Span]:
    rows = next((cell for key, cell in fields.items() if bare(key) == bare(name)), None)
    listed = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
    return [span for row in listed for span in spans_in(inherited | row, depth - 1)]


def _langsmith(run: Fields) -> Span:
    # `parent_run_ids` runs from the root down to the parent.
    return Span(
        "a LangSmith export",
        _name(run, "trace_id", "parent_run_ids.0", "parent_run_id", "id") or "",
        _name(run, "id"),
        _name(run, "parent_run_id", "parent_run_ids.-1"),
        _kind(first_of(run, "run_type")),
        _time(first_of(run, "start_time")),
        first_of(run, "inputs"),
        first_of(run, "outputs"),
        _name(run, "error"),
        run,
    )


def _langfuse(observation: Fields) -> Span:
    has_failed = bare(first_of(observation, "level")) == "error"
    kind, output = _kind(first_of(observation, "type")), _unquoted(first_of(observation, "output"))
    # Before Langfuse had a type for it, a retrieval was a plain span that only its name marked.
    if kind in ("chain", "other") and "retriev" in bare(first_of(observation, "name")):
        found = structured(output)
        kind = "retriever" if isinstance(found, list) and not chat_in(found) else kind
    return Span(
        "a Langfuse export",
        _name(observation, "trace_id") or "",
        _name(observation, "id"),
        _name(observation, "parent_observation_id"),
        kind,
        _time(first_of(observation, "start_time")),
        _unquoted(first_of(observation, "input")),
        output,
        _name(observation, "status_message", "level") if has_failed else None,
        observation,
    )


def _langfuse_trace(fields: Fields, depth: int) -> Iterator[Span]:
    """The trace's own input and output become the span above its observations."""
    own = fields["trace"] if isinstance(fields.get("trace"), dict) else fields
    root = _langfuse({**own, "trace_id": first_of(own, "id"), "observations": None})
    yield replace(root, id=f"trace {root.trace}")
    for span in _inside(fields, "observations", depth, traceId=root.trace):
        yield replace(span, parent=span.parent or f"trace {root.trace}")


def _batch(row: Fields) -> Span:
    """A request and its reply are two halves of one call."""
    error = _name(row, "error.message", "response.body.error.message", "error.code", "error")
    if (status := _name(row, "response.status_code")) not in (None, "200"):
        error = error or f"status {status}"
    name, request, reply = (
        _name(row, "custom_id") or "",
        first_of(row, "body"),
        first_of(row, "response.body"),
    )
    return Span(BATCH, name, name, None, "model", None, request, None if error else reply, error, row)


def _open_telemetry(span: Fields, trace: str) -> list[Span]:
    """A span that has both a model's messages and retrieved documents counts as two."""
    flat = {name.removeprefix("attributes."): value for name, value in span.items()}
    events = structured(span.get("events"))
    for holder in [*(events if isinstance(events, list) else ()), span]:
        flat |= plain_attributes(structured(first_of(holder, "attributes")))
    attributes = _listed({normalize("NFKC", name): value for name, value in flat.items()})
    documents = first_of(attributes, *_DOCUMENTS)
    if documents is None and (documents := first_of(attributes, "gen_ai.retrieval.documents")) is not None:
        documents = _ids_apart(structured(documents))
    kind = _kind(named := first_of(attributes, *_KIND))
    if named is None:
        is_call = first_of(attributes, *_INPUT[:3]) is not None
        kind = "model" if is_call else "retriever" if documents is not None else kind
    given = _unquoted(first_of(attributes, *_INPUT))
    if (system := first_of(attributes, "gen_ai.system_instructions")) and (chat := chat_in(given)):
        given = {"system": structured(system), "messages": chat}
    status = _name(span, "status_code", "status.status_code", "status.code") or ""
    has_failed = status == "2" or status.lower().endswith("error") or first_of(attributes, "error.type")
    cause = _name(attributes, "status_message", "status.message", "status.description", "error.type")
    whole = Span(
        "an export of OpenTelemetry spans",
        trace,
        _name(span, "context.span_id", "span_id"),
        _name(span, "parent_id", "parent_span_id"),
        kind,
        _time(first_of(span, "start_time", "start_time_unix_nano")),
        given,
        _unquoted(first_of(attributes, *_OUTPUT)),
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


def _kind(name: object) -> Kind:
    return _KINDS.get(bare(name), "other")


def _name(fields: Fields, *paths: str) -> str | None:
    found = first_of(fields, *paths)
    return None if found is None or isinstance(found, list) else as_text(found)


def _unquoted(value: Any) -> Any:
    """Langfuse writes even a plain text as JSON in some exports."""
    with suppress(ValueError):
        if isinstance(value, str) and (value.startswith('"') or value == "null"):
            return json.loads(value)
    return value


def _time(value: object) -> float | None:
    """A number that orders the spans of one file."""
    with suppress(ValueError, OverflowError):
        return float(str(value))
    with suppress(ValueError):
        time = datetime.fromisoformat(str(value))
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None
