"""The `needle` part: make the model copy a chosen span, by turning its retrieval heads towards it."""

from functools import partial
from itertools import cycle
from typing import Any

from headtrace.engine import Edit, Prompt, ShiftScores
from headtrace.heads import HeadsLike
from headtrace.studies.atlas.bench import Bench, Split
from headtrace.studies.atlas.built_in import titles
from headtrace.studies.atlas.contest import Attempt, contest
from headtrace.text.sentences import split_sentences

_SHARES, _BOOSTS = (0.04, 0.1), (4.0, 8.0, 16.0)


def copy_span(prompt: Prompt, span: range, heads: HeadsLike, boost: float = 8.0) -> list[Edit]:
    """Edits that add `boost` to the scores on the span's first token, and then half of it on all of it."""
    return [
        ShiftScores(heads, span[:1], boost, rows="last"),
        ShiftScores(heads, span, boost / 2, rows=slice(len(prompt.ids), None)),
    ]


def needle(bench: Bench) -> list[dict[str, Any]]:
    """Recall of a title that stands in a biography, with no question, against random heads."""
    rows = _hidden(bench, "dev", bench.fewer(10)), _hidden(bench, "test", bench.fewer(2))
    return [contest(bench, "Needle", "retrieval", rows, _SHARES, _BOOSTS)]


def _hidden(bench: Bench, split: Split, count: int) -> list[Attempt]:
    people = bench.rows(bench.material.biographies, lambda person: person.name, split, count)
    attempts = []
    for at, (person, title) in enumerate(zip(people, cycle(bench.rows(titles(), str, split, count)))):
        ends = [end for _, end in split_sentences(person.text)]
        cut = ends[at % len(ends)]
        prompt = bench.prompt("", f"{person.text[:cut]} {title}.{person.text[cut:]}")
        start = prompt.spans["document 0"][0] + cut + 1
        span = prompt.tokens(start, start + len(title))
        attempts.append(Attempt(prompt, title, partial(copy_span, prompt, span)))
    return attempts
