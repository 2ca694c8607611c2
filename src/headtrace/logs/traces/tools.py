"""Tell which tool wrote a row, and read its spans."""

from dataclasses import replace
from functools import partial

from headtrace.logs.cells import structured
from headtrace.logs.messages import chat_in
from headtrace.logs.names import NAMES, bare, is_documents, is_question
from headtrace.logs.paths import first_of
from headtrace.logs.raw import MAX_DEPTH
from headtrace.logs.traces.open_telemetry import open_telemetry
from headtrace.logs.traces.spans import Fields, Inside, Span, kind_of, text_at, time_of, unquoted

BATCH = "an OpenAI batch"
_OWN_QUESTIONS = {*NAMES["question"][0], "messages"}
_PAGES = ("data", "runs", "items", "observations")  # where an API lists its results


def spans_in(fields: Fields, depth: int = MAX_DEPTH) -> list[Span]:
    """The spans that a row is or holds. An ordinary row has none."""
    names, inside = set(map(bare, fields)), partial(_inside, depth)
    has_question = any(map(is_question, names))
    if not depth or names & _OWN_QUESTIONS or (has_question and any(map(is_documents, names))):
        return []
    for read in READERS:
        if (spans := read(fields, names, inside)) is not None:
            return spans
    return [span for name in _PAGES for span in inside(fields, name)]


def _inside(depth: int, fields: Fields, name: str, **inherited: object) -> list[Span]:
    rows = next((cell for key, cell in fields.items() if bare(key) == bare(name)), None)
    listed = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
    return [span for row in listed for span in spans_in(inherited | row, depth - 1)]


def _langsmith(run: Fields, names: set[str], inside: Inside) -> list[Span] | None:
    if not ("runtype" in names and names & {"inputs", "outputs", "parentrunid", "parentrunids"}):
        return None
    # `parent_run_ids` runs from the root down to the parent.
    span = Span(
        "a LangSmith export",
        text_at(run, "trace_id", "parent_run_ids.0", "parent_run_id", "id") or "",
        text_at(run, "id"),
        text_at(run, "parent_run_id", "parent_run_ids.-1"),
        kind_of(first_of(run, "run_type")),
        time_of(first_of(run, "start_time")),
        first_of(run, "inputs"),
        first_of(run, "outputs"),
        text_at(run, "error"),
        run,
    )
    return [span, *inside(run, "child_runs", trace_id=span.trace, parent_run_id=span.id)]


def _observation(observation: Fields) -> Span:
    has_failed = bare(first_of(observation, "level")) == "error"
    kind, output = kind_of(first_of(observation, "type")), unquoted(first_of(observation, "output"))
    # Before Langfuse had a type for it, a retrieval was a plain span that only its name marked.
    if kind in ("chain", "other") and "retriev" in bare(first_of(observation, "name")):
        found = structured(output)
        kind = "retriever" if isinstance(found, list) and not chat_in(found) else kind
    return Span(
        "a Langfuse export",
        text_at(observation, "trace_id") or "",
        text_at(observation, "id"),
        text_at(observation, "parent_observation_id"),
        kind,
        time_of(first_of(observation, "start_time")),
        unquoted(first_of(observation, "input")),
        output,
        text_at(observation, "status_message", "level") if has_failed else None,
        observation,
    )


def _langfuse(fields: Fields, names: set[str], inside: Inside) -> list[Span] | None:
    """An observation, or a trace, whose own input and output become the span above its observations."""
    kind = text_at(fields, "type") or ""
    is_known = kind.isupper() or bare(kind) == "span" or kind_of(kind) != "other"
    if "traceid" in names and is_known and "attributes" not in names:
        return [_observation(fields)]
    if not ("observations" in names and names & {"trace", "input"}):
        return None
    own = fields["trace"] if isinstance(fields.get("trace"), dict) else fields
    root = _observation({**own, "trace_id": first_of(own, "id"), "observations": None})
    name, spans = f"trace {root.trace}", inside(fields, "observations", traceId=root.trace)
    return [replace(root, id=name), *(replace(span, parent=span.parent or name) for span in spans)]


def _batch(row: Fields, names: set[str], _: Inside) -> list[Span] | None:
    """A request and its reply are two halves of one call."""
    if not ("customid" in names and names & {"body", "response", "error"}) or any(map(is_question, names)):
        return None
    error = text_at(row, "error.message", "response.body.error.message", "error.code", "error")
    if (status := text_at(row, "response.status_code")) not in (None, "200"):
        error = error or f"status {status}"
    name, reply = text_at(row, "custom_id") or "", None if error else first_of(row, "response.body")
    return [Span(BATCH, name, name, None, "model", None, first_of(row, "body"), reply, error, row)]


# Each takes a row, the `bare` names of its fields and `Inside`, and gives None for another tool's row.
READERS = (_langsmith, _batch, _langfuse, open_telemetry)
