"""Take the spans out of OTLP JSON, in which OpenTelemetry nests them and gives each value a type."""

from collections.abc import Iterator, Mapping
from typing import Any

from headtrace.logs.json_values import is_list
from headtrace.logs.names import bare

# A log record stands for a span where it carries a call's messages.
_LEVELS = (("resourcespans", "resourcelogs"), ("scopespans", "scopelogs"), ("spans", "logrecords"))


def otlp_spans(value: Any) -> Iterator[Any] | None:
    """The spans of an export, or None if `value` is something else."""
    is_export = isinstance(value, dict) and any(bare(key) in _LEVELS[0] for key in value)
    return _inside(value, 0) if is_export else None


def plain_attributes(attributes: Any) -> dict[str, Any]:
    """From a mapping, from a list of `{key, value}`, or from the pairs that a map in Parquet gives."""
    if isinstance(attributes, Mapping):
        return dict(attributes)
    plain = {}
    for pair in attributes if isinstance(attributes, list) else ():
        if isinstance(pair, dict) and "key" in pair:
            plain[str(pair["key"])] = _untyped(pair.get("value"))
        elif isinstance(pair, tuple):
            plain[str(pair[0])] = pair[1]
    return plain


def _inside(value: Any, depth: int) -> Iterator[Any]:
    if depth == len(_LEVELS) or not isinstance(value, dict):
        yield value
        return
    for key, items in value.items():
        if bare(key) in _LEVELS[depth] and is_list(items):
            for item in items:
                yield from _inside(item, depth + 1)


def _untyped(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind, inner = next(((bare(key), item) for key, item in value.items() if item is not None), ("", None))
    if kind == "arrayvalue" and isinstance(inner, dict):
        return list(map(_untyped, inner.get("values") or ()))
    if kind == "kvlistvalue" and isinstance(inner, dict):
        return plain_attributes(inner.get("values"))
    return inner
