"""One shape for a step of a trace, and what the readers of each tool's rows share."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from headtrace.logs.cells import as_text
from headtrace.logs.names import bare
from headtrace.logs.paths import first_of

# A "helper", unlike a chain or an agent, cannot be the application whose steps lie beside it.
Kind = Literal["model", "retriever", "reranker", "helper", "chain", "other"]
Fields = Mapping[str, Any]
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["llm", "chatmodel", "generation", "chat", "textcompletion", "generatecontent"], "model"),
    **dict.fromkeys(["retriever", "retrieval"], "retriever"),
    "reranker": "reranker",
    **dict.fromkeys(["chain", "agent", "invokeagent", "invokeworkflow"], "chain"),
    **dict.fromkeys(["tool", "executetool", "embedding", "embeddings", "prompt", "parser"], "helper"),
    **dict.fromkeys(["event", "guardrail", "evaluator"], "helper"),
}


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


# The spans in the rows that one field lists: `inside(fields, name, **what they inherit)`.
Inside = Callable[..., list[Span]]


def kind_of(name: object) -> Kind:
    """What a tool's name for a type of step stands for."""
    return _KINDS.get(bare(name), "other")


def text_at(fields: Fields, *paths: str) -> str | None:
    """The first single value that one of these paths leads to."""
    found = first_of(fields, *paths)
    return None if found is None or isinstance(found, list) else as_text(found)


def unquoted(value: Any) -> Any:
    """Langfuse writes even a plain text as JSON in some exports."""
    with suppress(ValueError):
        if isinstance(value, str) and (value.startswith('"') or value == "null"):
            return json.loads(value)
    return value


def time_of(value: object) -> float | None:
    """A number that orders the spans of one file."""
    with suppress(ValueError, OverflowError):
        return float(str(value))
    with suppress(ValueError):
        time = datetime.fromisoformat(str(value))
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None
