"""Turn labelled rows into the pairs that the checker is tuned on."""

import random
from collections import defaultdict
from typing import NamedTuple

from headtrace.datasets.rows import LabelledRow
from headtrace.judge.checker import CONTRADICTED, ENTAILED, NEUTRAL, NO_CLAIM
from headtrace.judge.probe import Probe
from headtrace.judge.support.cases import FIRST_WORDS, SECOND_WORDS, cases_of
from headtrace.judge.support.features import Case
from headtrace.judge.support.wording import in_place
from headtrace.text.claims import Statement
from headtrace.training.support.tuning import Pair

_WIDE_SHARE, _BARE_SHARE = 0.17, 0.015  # of pairs with the second reading's evidence, and with none
_ONLY_FAULTS_ARE_LABELLED = ("ragtruth qa", "ragtruth summary", "ragtruth data2txt")
_KIND_IS_UNKNOWN = ("cg2c", "summedits")


class Labelled(NamedTuple):
    row: LabelledRow
    statement: Statement
    classes: tuple[int, ...]

    @property
    def is_fault(self) -> bool:
        return self.classes[0] in (NEUTRAL, CONTRADICTED)


def classes_of(row: LabelledRow, statement: Statement) -> tuple[int, ...]:
    marks = {
        label.support for label in row.labels if label.start < statement.end and statement.start < label.end
    }
    if "contradicted" in marks:
        return (CONTRADICTED,)
    if "unsupported" in marks:
        return (NEUTRAL, CONTRADICTED) if row.dataset in _KIND_IS_UNKNOWN else (NEUTRAL,)
    if marks:
        return (ENTAILED,) if "supported" in marks else (NO_CLAIM,)
    if statement.kind in ("heading", "header") and not any(map(str.isdigit, statement.text)):
        return (NO_CLAIM,)
    is_unmarked = row.dataset in _ONLY_FAULTS_ARE_LABELLED or statement.kind not in ("prose", "row")
    return (ENTAILED, NO_CLAIM) if is_unmarked or statement.text.endswith((":", "：")) else (ENTAILED,)


def labelled_in(rows) -> list[Labelled]:
    """Each statement once, from any of the variants that have it, in a fixed random order."""
    found = defaultdict(list)
    for row in rows:
        for statement in row.sample().statements:
            own = Labelled(row, statement, classes_of(row, statement))
            found[row.group, row.question, statement.text, own.classes].append(own)
    rng = random.Random(0)
    return rng.sample([rng.choice(alike) for alike in found.values()], len(found))


def pairs_of(chosen: list[Labelled], observations, locator: Probe) -> list[Pair]:
    """In the order of `chosen`."""
    by_row, pairs = defaultdict(list), {}
    for own in chosen:
        by_row[own.row].append(own)
    for row, wanted in by_row.items():
        cases = cases_of(row.sample(), observations[row], locator) if row.documents else []
        by_statement = {case.view.statement: case for case in cases}
        for own in wanted:
            pairs[own] = _pair(own, by_statement.get(own.statement))
    return [pairs[own] for own in chosen]


def _pair(own: Labelled, case: Case | None) -> Pair:
    lot, classes = random.Random(own.statement.text).random(), own.classes
    if case is None or (lot > 1 - _BARE_SHARE and classes != (ENTAILED, NO_CLAIM)):
        claim = in_place(own.statement, own.row.question) + own.statement.text
        return Pair("", claim, classes if classes == (NO_CLAIM,) else (NEUTRAL,))
    return Pair(*case.pair(SECOND_WORDS if lot < _WIDE_SHARE else FIRST_WORDS), classes)
