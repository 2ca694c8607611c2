"""Load labelled rows from files, whichever of the known kinds each is."""

import random
from collections.abc import Sequence
from pathlib import Path

from headtrace.datasets.nq_swap import swap_questions
from headtrace.datasets.own_origins import origin_rows
from headtrace.datasets.placement import (
    CounterFact,
    SquadArticle,
    citation_rows,
    counterfact_rows,
    squad_rows,
    swap_rows,
)
from headtrace.datasets.rows import LabelledRow, Split, in_split
from headtrace.errors import InputError
from headtrace.logs import RawRow, parse_records, read_records
from headtrace.logs.columns import Columns


def load_origin_rows(
    paths: Sequence[Path],
    *,
    task: str = "all",
    split: Split = "all",
    limit: int | None = None,
    columns: Columns | None = None,
) -> list[LabelledRow]:
    """Rows for "verdicts", "citations" or "all", and at most `limit` rows of each kind. They never vary."""
    raw = [row for path in paths for row in read_records(path)]
    kinds: dict[str, list[RawRow]] = {"paragraphs": [], "sub_context": [], "target_new": [], "": []}
    for row in raw:
        kinds[next((key for key in kinds if key in row.fields), "")].append(row)
    articles = parse_records(SquadArticle, kinds["paragraphs"])
    articles = [article for article in articles if in_split(split, article.title)]
    swaps = [swap for swap in swap_questions(raw) if in_split(split, swap.text)]
    facts = parse_records(CounterFact, kinds["target_new"])
    facts = [fact for fact in facts if in_split(split, fact.subject)]

    shuffled = []
    if task != "citations":
        passages = [paragraph.context for article in articles for paragraph in article.paragraphs]
        passages += [swap.passage for swap in swaps]
        if facts and not passages:
            raise InputError("CounterFact facts are placed among real passages. Add a SQuAD or NQ-Swap file.")
        shuffled += [
            squad_rows(articles, random.Random(0)),
            swap_rows(swaps, random.Random(0)),
            counterfact_rows(facts, passages, random.Random(0)),
        ]
    if task != "verdicts":
        shuffled.append(citation_rows(articles, random.Random(0)))
    for scenes in shuffled:
        random.Random(0).shuffle(scenes)
    own = [scene for row in kinds[""] if in_split(split, (scene := origin_rows(row, columns or {}))[0].group)]
    rows = [row for scenes in [*shuffled, own] for row in [row for scene in scenes for row in scene][:limit]]
    if not rows:
        raise InputError(
            f"No rows are left for task {task!r} and split {split!r}. Give more rows, or use 'all'."
        )
    return rows
