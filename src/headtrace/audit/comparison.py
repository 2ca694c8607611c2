"""Pair the rows of two audits, and tell whether support got worse."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from headtrace.audit.record import FORMAT_VERSION, SERVER_RUN, AuditRecord
from headtrace.audit.storage import read_audit
from headtrace.audit.support import verdict_of, worst_claim
from headtrace.audit.thresholds import at_threshold, threshold_name
from headtrace.errors import InputError
from headtrace.results import Result, Support
from headtrace.results.support import judged_part
from headtrace.stats import Score, paired_change

Direction = Literal["worse", "better", "other"]
_SEVERITY = Counter[Support | None]({"contradicted": 2, "unsupported": 1})
_NAMED = ("release", "model", "checker", "reviewer", "threshold")  # whose values mean something to a reader
_NO_CHECKER = "heads alone"
_OPTIONS = "options such as --template, --system, --dtype, --top-k or --reviewer"


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    """What one audit says of a row. A bad row has no question, answer or verdict."""

    id: str | int
    line: int
    question: str | None = None
    answer: str | None = None
    verdict: Support | None = None  # that of its worst claim
    risk: float | None = None
    claim: str | None = None  # that claim, if it is flagged
    error: str | None = None


class Change(BaseModel):
    """A row whose verdict differs. "other" is between supported and no_claim."""

    direction: Direction
    old: Outcome
    new: Outcome


class Unpaired(BaseModel):
    """The rows that are left out of the figures."""

    only_in_old: list[Outcome]
    only_in_new: list[Outcome]
    not_judged_in_old: list[Outcome]
    not_judged_in_new: list[Outcome]


class Comparison(BaseModel):
    """The JSON of `headtrace compare`."""

    verdict: Literal["worse", "better", "no_clear_change"]
    pairs: int
    paired_by_question: int  # of those, the ones whose ids differ
    old_flagged: int  # paired answers with a contradicted or unsupported claim
    new_flagged: int
    change: Score  # in the share of such answers
    changed: list[Change]  # the worse first, each kind by how far the risk moved
    unpaired: Unpaired
    gaps: list[str]  # why a regression may be hidden


@dataclass
class _Side:
    path: Path
    judged: list[Outcome] = field(default_factory=list)
    unjudged: list[Outcome] = field(default_factory=list)
    settings: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    is_served: bool = False
    reviews: Counter[bool] = field(
        default_factory=Counter
    )  # answers sent to a reviewer, by whether it failed

    @property
    def rows(self) -> int:
        return len(self.judged) + len(self.unjudged)


def compare_audits(
    old_path: Path, new_path: Path, flag_below: float | None = None, of_judges: bool = False
) -> Comparison:
    """Compare the answers that both audits judged. Raise `InputError` if none were, or not alike.

    With `flag_below`, both are read at that threshold, whichever they were made with. With `of_judges`, the
    judges may differ, and the answers may not.
    """
    old, new = _read(old_path, flag_below), _read(new_path, flag_below)
    if not of_judges:
        _check_same_judge(old, new)
    by_id, only_old, only_new = _paired(old.judged, new.judged, lambda row: (str(row.id), _question(row)))
    # A question alone pairs rows whose ids are made anew for each run, unless it is asked more than once.
    asked = Counter(map(_question, old.judged)) | Counter(map(_question, new.judged))
    by_question, only_old, only_new = _paired(
        only_old, only_new, lambda row: _question(row) if asked[_question(row)] == 1 else row
    )
    pairs = by_id + by_question
    if of_judges and any(was.answer != now.answer for was, now in pairs):
        raise InputError(
            f"{old_path} and {new_path} hold different answers. For --judges, audit one log twice."
        )
    was, now = ([_SEVERITY[pair[side].verdict] > 0 for pair in pairs] for side in (0, 1))
    if (change := paired_change(now, was)) is None:
        raise InputError(
            f"No row of {old_path} can be paired with one of {new_path}. Audit the same questions in both, "
            "with the same ids where a question is repeated."
        )
    _, only_new, _ = _paired(only_new, old.unjudged, lambda row: str(row.id))
    _, only_old, _ = _paired(only_old, new.unjudged, lambda row: str(row.id))
    return Comparison(
        verdict="worse" if change.low > 0 else "better" if change.high < 0 else "no_clear_change",
        pairs=len(pairs),
        paired_by_question=len(by_question),
        old_flagged=sum(was),
        new_flagged=sum(now),
        change=change,
        changed=sorted((_change(*pair) for pair in pairs if pair[0].verdict != pair[1].verdict), key=_order),
        unpaired=Unpaired(
            only_in_old=only_old,
            only_in_new=only_new,
            not_judged_in_old=old.unjudged,
            not_judged_in_new=new.unjudged,
        ),
        gaps=list(_gaps(old, new, len(pairs))),
    )


def _read(path: Path, flag_below: float | None) -> _Side:
    side = _Side(path)
    for record in read_audit(path):
        if record.format_version == 1:
            raise InputError(
                f"{path} has format 1, in which claims were not judged, so it has no support to compare. "
                "Audit its log again."
            )
        record = at_threshold(record, flag_below)
        outcome, side.is_served = _outcome(record), record.run == SERVER_RUN
        (side.judged if outcome.verdict else side.unjudged).append(outcome)
        for name, value in _settings(record):
            side.settings[name].add(value)
        if (result := record.checked) and (result.review_error or _reviewers(result)):
            side.reviews[bool(result.review_error)] += 1
    if not side.judged:
        raise InputError(f"{path} has no answer that was judged. Give the results of headtrace audit.")
    return side


def _outcome(record: AuditRecord) -> Outcome:
    if (result := record.checked) is None:
        return Outcome(record.id, record.line, error=record.error)
    worst = worst_claim(result)
    verdict = verdict_of(result), result.risk, worst.text if worst else None
    return Outcome(record.id, record.line, result.question, judged_part(result).answer, *verdict)


def _settings(record: AuditRecord) -> Iterator[tuple[str, str]]:
    if (result := record.checked) is None:
        return
    # Up to format 3 claims were cut and checked otherwise, even by a checker of the same name.
    yield "release", "this one" if record.format_version == FORMAT_VERSION else "an earlier one"
    yield "model", result.model
    yield "threshold", threshold_name(result.flag_below)
    yield from (("reviewer", name) for name in _reviewers(result))
    yield "checker", result.checker or _NO_CHECKER
    yield "the profile, the precision or the use of a reviewer", record.judge
    if record.format_version >= 3 and record.run != SERVER_RUN:
        yield _OPTIONS, record.run.partition("+")[0]
    for key, digest in record.files.items():
        if not key.startswith("profile:"):
            yield f"the files of the {key.replace(':', ' ', 1)}", digest


def _reviewers(result: Result) -> set[str]:
    return {claim.reviewed_by for claim in result.claims() if claim.reviewed_by}


def _check_same_judge(old: _Side, new: _Side) -> None:
    def differs(name: str) -> bool:
        was, now = old.settings[name], new.settings.get(name, set())
        # The checker is chosen by language, so one audit may have needed a further one.
        if name == "checker" and _NO_CHECKER not in was | now:
            return not (was <= now or now <= was)
        return len(was | now) > 1

    differing = list(filter(differs, old.settings))
    named = [
        f"the {name} ({' against '.join(' and '.join(sorted(side.settings[name])) for side in (old, new))})"
        for name in _NAMED
        if name in differing
    ]
    fix = "Audit both logs again with the same command and --restart, and compare those results."
    fix += " To see how two judges differ on one log, add --judges."
    if differing == ["threshold"]:
        fix = "Add --flag-below P to compare both at one threshold."
    if differing:
        raise InputError(
            f"{old.path} and {new.path} were not judged alike, so a change may be the judge's. They differ "
            f"in {', and '.join(named or differing)}. {fix}"
        )


def _gaps(old: _Side, new: _Side, pairs: int) -> Iterator[str]:
    if new.unjudged:
        yield f"{len(new.unjudged):,} of the {new.rows:,} rows could not be judged in {new.path}."
    if new.rows < old.rows:
        yield f"{new.path} has only {new.rows:,} rows against {old.rows:,}, as if it had stopped early."
    for side in (old, new):
        if 2 * pairs < len(side.judged):
            yield f"Only {pairs:,} of the {len(side.judged):,} answers in {side.path} were paired."
        if side.reviews[True] > side.reviews[False]:
            yield f"The reviewer failed on most of the answers that it was sent for {side.path}."
        if _OPTIONS not in side.settings and not (old.is_served and new.is_served):
            yield f"{side.path} does not record options such as --top-k. Audit both logs with one command."


def _question(row: Outcome) -> str:
    return " ".join((row.question or "").casefold().split())


def _paired(
    old: list[Outcome], new: list[Outcome], key: Callable[[Outcome], Hashable]
) -> tuple[list[tuple[Outcome, Outcome]], list[Outcome], list[Outcome]]:
    """The pairs with the same key, and what is left of each side. Rows that share a key pair in order."""
    waiting = defaultdict[Hashable, list[Outcome]](list)
    for row in reversed(new):
        waiting[key(row)].append(row)
    pairs = [(row, partners.pop()) for row in old if (partners := waiting.get(key(row)))]
    taken = {row for pair in pairs for row in pair}
    return pairs, [row for row in old if row not in taken], [row for row in new if row not in taken]


def _change(old: Outcome, new: Outcome) -> Change:
    rise = _SEVERITY[new.verdict] - _SEVERITY[old.verdict]
    return Change(direction="worse" if rise > 0 else "better" if rise < 0 else "other", old=old, new=new)


def _order(change: Change) -> tuple[int, float]:
    return get_args(Direction).index(change.direction), -abs((change.new.risk or 0) - (change.old.risk or 0))
