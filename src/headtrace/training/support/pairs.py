"""Turn labelled rows into the pairs that the checker is tuned on."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headtrace.datasets.rows import LabelledRow
from headtrace.judge.checker import CONTRADICTED, ENTAILED, NEUTRAL, NO_CLAIM
from headtrace.judge.probe import Probe
from headtrace.judge.support.cases import FIRST_WORDS, SECOND_WORDS, cases_of
from headtrace.judge.support.features import Case
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.wording import in_place
from headtrace.text.claims import Statement
from headtrace.training.support.tuning import Pair

_WIDE_SHARE, _BARE_SHARE = 0.17, 0.015  # of pairs with the second reading's evidence, and with none
_ONLY_FAULTS_ARE_LABELLED = ("ragtruth qa", "ragtruth summary", "ragtruth data2txt")


class Labelled(NamedTuple):
    """A statement, and the classes that its label allows."""

    row: LabelledRow
    statement: Statement
    classes: tuple[int, ...]

    @property
    def is_fault(self) -> bool:
        return self.classes[0] in (NEUTRAL, CONTRADICTED)


def _classes_of(row: LabelledRow, statement: Statement, tells_kinds: bool) -> tuple[int, ...]:
    marks = {
        label.support for label in row.labels if label.start < statement.end and statement.start < label.end
    }
    if "contradicted" in marks:
        return (CONTRADICTED,)
    if "unsupported" in marks:
        return (NEUTRAL,) if tells_kinds else (NEUTRAL, CONTRADICTED)
    if marks:
        return (ENTAILED,) if "supported" in marks else (NO_CLAIM,)
    if statement.kind in ("heading", "header") and not any(map(str.isdigit, statement.text)):
        return (NO_CLAIM,)
    is_unmarked = row.dataset in _ONLY_FAULTS_ARE_LABELLED or statement.kind not in ("prose", "row")
    return (ENTAILED, NO_CLAIM) if is_unmarked or statement.text.endswith((":", "：")) else (ENTAILED,)


def labelled_in(rows: Sequence[LabelledRow]) -> list[Labelled]:
    """Each statement once, from any of the variants that have it, in a fixed random order."""
    found = defaultdict(list)
    with_kinds = {row.dataset for row in rows for label in row.labels if label.support == "contradicted"}
    for row in rows:
        for statement in (own for own in row.sample().statements if row.support_of(own.start, own.end)):
            own = Labelled(row, statement, _classes_of(row, statement, row.dataset in with_kinds))
            found[row.group, row.question, statement.text, own.classes].append(own)
    rng = random.Random(0)
    return rng.sample([rng.choice(alike) for alike in found.values()], len(found))


def pairs_of(
    chosen: list[Labelled], inputs_of: Callable[[LabelledRow], ClaimInputs], locator: Probe
) -> list[Pair]:
    """In the order of `chosen`."""
    by_row, pairs = defaultdict(list), {}
    for own in chosen:
        by_row[own.row].append(own)
    for row, wanted in by_row.items():
        cases = cases_of(row.sample(), inputs_of(row), locator) if row.documents else []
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
