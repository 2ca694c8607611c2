"""Put marks into an answer that is JSON, so that it still parses."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from headtrace.results import Claim

_OPENINGS = ("{", "[", '"', "`")
_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_SCALAR = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<key>\s*:)?|-?\d[\d.eE+-]*|\b(?:true|false|null)\b')


def may_be_json(answer: str) -> bool:
    """Whether an answer that begins so could turn out to be JSON."""
    return answer.lstrip().startswith(_OPENINGS)


def is_json(answer: str) -> bool:
    """Also in a code fence. A bare number is a short answer, and no JSON."""
    fenced = _FENCED.fullmatch(answer.strip())
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(fenced[1] if fenced else answer), dict | list | str)
    return False


def marked(text: str, start: int, marks: Sequence[tuple[Claim | None, str]]) -> str:
    """The JSON begins at `start`. A value that is no string becomes one, since it must not look clean."""
    scalars = list(_SCALAR.finditer(text, start))
    values = [scalar for scalar in scalars if not scalar["key"]] or scalars
    added: dict[int, str] = {}
    for claim, mark in marks if values else ():
        # The value with the first word at fault, or else the claim's last.
        at = len(text) if claim is None else claim.faults[0].start if claim.faults else claim.end - 1
        value = next((value for value in values if value.end() > at), values[-1])
        if not value["string"]:
            added[value.start()] = '"'
            added[value.end()] = added.get(value.end(), "").removesuffix('"') + f'{mark}"'
            continue
        end = value.end("string") - 1
        # A sentence ends with its mark, unless that would split an escape such as \n.
        if claim and value.start() < claim.end < end and "\\" not in text[claim.end - 5 : claim.end]:
            end = claim.end
        added[end] = added.get(end, "") + mark
    places = sorted(added)
    pieces = (
        text[low:high] + added.get(high, "")
        for low, high in zip([0, *places], [*places, len(text) + 1], strict=True)
    )
    return "".join(pieces)
