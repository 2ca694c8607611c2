"""Choose `flag_below` for a wanted share of false alarms, and show what other choices would give."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel

from headtrace.datasets.rows import LabelledRow
from headtrace.errors import InputError
from headtrace.stats import Score, measure

_SHOWN = (0.01, 0.05, 0.1, 0.2, 0.4)  # shares of false alarms


class Threshold(BaseModel):
    """What one value of `flag_below` gives on the labelled rows."""

    flag_below: float
    false_alarms: Score
    caught: Score | None  # of the faults, if there are any
    is_chosen: bool = False


class TradeOff(BaseModel):
    """It counts answers. Where only some claims of an answer are labelled, it counts claims."""

    unit: str
    thresholds: list[Threshold]

    @property
    def chosen(self) -> float:
        return next(own.flag_below for own in self.thresholds if own.is_chosen)


def trade_off(claims: Iterable[tuple[LabelledRow, bool, float]], wanted: float) -> TradeOff:
    """Each claim comes with its row, whether it is at fault, and its `p_supported`."""
    listed, units = list(claims), defaultdict(list)
    by_answer = all(row.is_complete for row, _, _ in listed)
    for at, (row, is_faulty, supported) in enumerate(listed):
        units[row, 0 if by_answer else at].append((is_faulty, supported))
    groups = np.array([row.group for row, _ in units])
    faulty = np.array([any(is_faulty for is_faulty, _ in own) for own in units.values()], bool)
    lowest = np.array([min(supported for _, supported in own) for own in units.values()]).round(4)
    if faulty.all():
        raise InputError("Counting false alarms needs faithful answers. Label some as supported.")
    faithful = np.sort(lowest[~faulty])
    # One more than the rows, since the next faithful answer may be the lowest of all.
    values = {share: faithful[max(int(share * (len(faithful) + 1)) - 1, 0)] for share in (*_SHOWN, wanted)}
    thresholds = [
        Threshold.model_validate(
            {
                "flag_below": value,
                "false_alarms": measure(np.mean, groups[~faulty], lowest[~faulty] < value),
                "caught": measure(np.mean, groups[faulty], lowest[faulty] < value),
                "is_chosen": value == values[wanted],
            }
        )
        for value in sorted(set(values.values()))
    ]
    return TradeOff(unit="answers" if by_answer else "claims", thresholds=thresholds)
