"""Compare a claim's quantities with its evidence by value, and reword both for the entailment model."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from headtrace.callers import kept_by_caller
from headtrace.judge.numbers.dates import write_date, write_time
from headtrace.judge.numbers.quantities import (
    FRACTION_PRECISION,
    Quantity,
    find_quantities,
    has_decimal_comma,
)

Offsets = tuple[int, int]

# Among many numbers, some pair gives almost any result by chance.
_MAX_OPERANDS = 8
_UNITLESS = ("number", "date", "code")
_LIST_GAP = re.compile(r"(?:[\d.,\s/–—-]|\b(?:to|and|or|bis|auf|und|oder)\b){1,40}")
_SUM = re.compile(
    r"\b(?:total\w*|(?:al)?together|combined|in all|sum|overall|both|insgesamt|zusammen)\b", re.I
)
_DIFFERENCE = re.compile(
    r"\b(?:than|left|remain\w*|differen\w+|by|later|earlier|after|before|apart|more|fewer|less|longer|lasted"
    r"|increase\w*|decrease\w*|sav(?:es?|ed|ings?)|aged?|als|übrig|um|später|mehr|weniger)\b",
    re.I,
)
_RATE = re.compile(
    r"\b(?:each|per|every|apiece|times|average|an? (?:hour|day|week|month|year)|je|pro)\b", re.I
)


@dataclass(frozen=True)
class Comparison:
    """The pair for the entailment model, and what became of each quantity, by offsets in the original claim.

    A quantity can be both missing and clashing. If it clashes and is not missing, the documents have it
    outside the evidence. If only the documents have it and nothing clashes, it is in none of the four.
    """

    claim: str
    evidence: str
    matched: tuple[Offsets, ...] = ()
    derived: tuple[Offsets, ...] = ()
    missing: tuple[Offsets, ...] = ()
    clashing: tuple[Offsets, ...] = ()


def compare_quantities(claim: str, evidence: str, documents: Sequence[str] = ()) -> Comparison:
    """Spell equal values alike, work out simple sums and bounds, and list the values that nothing backs."""
    claimed = find_quantities(claim)
    if not claimed:
        return Comparison(claim, evidence)
    # A table shows no language, so it is read like the claim.
    decimal_comma = has_decimal_comma(claim)
    given = find_quantities(evidence, decimal_comma)
    kinds = {quantity.kind for quantity in claimed}
    claim_edits = _respell_moments(claimed, kinds)
    evidence_edits = _respell_moments(given, kinds)
    equals = {quantity: [other for other in given if _agree(quantity, other)] for quantity in claimed}
    spare = _unused(given, equals)
    outranked = {own for own in claimed if _is_outranked(own, equals[own], spare, evidence)}
    if outranked:
        equals.update({quantity: [] for quantity in outranked})
        spare = _unused(given, equals)
    matched: list[Offsets] = []
    derived: list[Offsets] = []
    missing: list[Offsets] = []
    clashing: list[Offsets] = []
    for quantity in claimed:
        offsets = (quantity.start, quantity.end)
        if equals[quantity]:
            matched.append(offsets)
            _spell_alike(quantity, equals[quantity], claim_edits, evidence_edits)
            continue
        if quantity.is_loose:
            continue
        competitors = [other for other in spare if _compete(quantity, other)]
        if tested := _test_bound(quantity, competitors):
            for other, holds in tested.items():
                hedge = quantity.hedge if holds else "more than " if "<" in quantity.bound else "less than "
                place = (other.start - len(other.hedge), other.end)
                evidence_edits.setdefault(place, hedge + quantity.spelling)
            if any(tested.values()):
                derived.append(offsets)
                continue
        elif working := _derive(quantity, given, claim, evidence):
            derived.append(offsets)
            last = max(working[1], key=lambda operand: operand.end)
            position = last.end
            if last.kind == "number" and evidence.startswith(" " + last.noun, position):
                position += len(last.noun) + 1
            note = f" ({working[0].format(quantity.spelling)})"
            evidence_edits[position, position] = evidence_edits.get((position, position), "") + note
            continue
        elif product := _multiply(quantity, claimed, competitors, evidence):
            count, rate = product
            derived += [offsets] if equals[count] else [offsets, (count.start, count.end)]
            counted = count.spelling + f" {count.noun}" * (count.kind == "number")
            evidence_edits[rate.end, rate.end] = f" ({quantity.spelling} for {counted})"
            continue
        if competitors:
            clashing.append(offsets)
        if not any(
            _agree(quantity, other) and not (quantity in outranked and other.kind in _UNITLESS)
            for document in documents
            for other in _quantities_of(document, decimal_comma)
        ):
            missing.append(offsets)
    missing = [place for place in missing if place not in derived]
    clashing = [place for place in clashing if place not in derived]
    return Comparison(
        _apply(claim, claim_edits), _apply(evidence, evidence_edits),
        tuple(matched), tuple(sorted(set(derived))), tuple(missing), tuple(clashing),
    )  # fmt: skip


@kept_by_caller(1024)
def _quantities_of(document: str, default_decimal_comma: bool) -> tuple[Quantity, ...]:
    quantities = find_quantities(document, default_decimal_comma)
    return tuple({(found.spelling, found.unit, found.numbers): found for found in quantities}.values())


def _unused(given: list[Quantity], equals: dict[Quantity, list[Quantity]]) -> list[Quantity]:
    used = {other for quantity, others in equals.items() if not quantity.is_loose for other in others}
    return [other for other in given if other not in used and not other.is_loose]


def _is_outranked(claimed: Quantity, equals: list[Quantity], spare: list[Quantity], evidence: str) -> bool:
    """Say whether only bare numbers back a measure, while the evidence has another measure of its kind."""
    if not equals or claimed.is_loose or claimed.kind in _UNITLESS:
        return False
    if not all(other.kind in _UNITLESS and _same_number(claimed, other) for other in equals):
        return False
    competitors = [other for other in spare if other.kind == claimed.kind]
    # The 5 of "5, 7 and 9 tonnes" has the unit of its list.
    return bool(competitors) and not any(
        bare.end < competitor.start and _LIST_GAP.fullmatch(evidence, bare.end, competitor.start)
        for bare in equals
        for competitor in competitors
    )


def _close(first: float, second: float, tolerance: float = 0.0) -> bool:
    return abs(first - second) < tolerance or math.isclose(first, second, rel_tol=1e-12, abs_tol=1e-15)


def _rounds_to(claimed: Quantity, value: float, is_converted: bool = False) -> bool:
    """Say whether the claim is a fair way to write a value that is given in base units."""
    actual = (value - claimed.unit.offset) / claimed.unit.factor
    for number in claimed.numbers:
        step, is_hedged = claimed.precision, claimed.bound == "~"
        digits = f"{abs(number):.0f}"
        zeros = len(digits) - len(digits.rstrip("0"))
        # The zero of "30 days" is exact. Those of "about 30 days" and "3,400,000" are not.
        if step >= 1 and (is_hedged or is_converted or (zeros >= 3 and len(digits) - zeros >= 2)):
            step = max(step, 10.0**zeros)
        tolerance = min(step / 2, abs(number) * (0.12 if is_hedged else 0.05))
        if is_hedged or (is_converted and claimed.kind == "temperature"):
            tolerance = max(tolerance, abs(number) * 0.02)
        if _close(number, actual, tolerance):
            return True
    return False


def _same_number(claimed: Quantity, other: Quantity) -> bool:
    return any(_close(first, second) for first in claimed.numbers for second in other.numbers)


def _code_key(quantity: Quantity) -> str:
    return re.sub(r"^v(?=\d)|-", "", quantity.spelling.lower())


def _agree(claimed: Quantity, other: Quantity) -> bool:
    """Say whether the other quantity has the value that is claimed."""
    kinds = {claimed.kind, other.kind}
    if "code" in kinds and (len(kinds) == 1 or not (claimed.numbers and other.numbers)):
        return _code_key(claimed) == _code_key(other)
    if kinds == {"date"}:
        # Texts often leave the year to be understood, but a day or a month has to be given.
        return any(
            all(part is None or part == known for part, known in zip(date[1:], full[1:], strict=True))
            and (date[0] in (None, full[0]) or (full[0] is None and date[1] is not None))
            for date in claimed.dates
            for full in other.dates
        )
    if "time" in kinds:
        return len(kinds) == 1 and _same_number(claimed, other)
    if len(kinds) == 1:
        is_converted = claimed.unit != other.unit
        # Writers round percentages and large numbers without saying so.
        is_large = claimed.kind == "percent" or abs(claimed.numbers[0]) >= 10_000
        is_scaled = is_large or max(claimed.scale, other.scale) > 1
        if not (claimed.bound or is_converted or is_scaled or claimed.precision == FRACTION_PRECISION):
            return _same_number(claimed, other)  # Nothing in a plain "$20" says that it is rounded.
        values = other.values
        if claimed.kind == "data" and is_converted:  # A gigabyte is 1000 or 1024 megabytes.
            steps = round(math.log(other.unit.factor / claimed.unit.factor, 1000))
            values += (values[0] * 1.024**steps,)
        return any(_rounds_to(claimed, value, is_converted) for value in values)
    if other.is_loose and other.kind != "number":
        return False
    if kinds == {"number", "percent"} and any(0 < v < 1 and _rounds_to(claimed, v) for v in other.values):
        return True
    if kinds == {"data", "bandwidth"}:  # "100 MB per second" is read as a size, which is in bytes.
        size, rate = (claimed, other) if claimed.kind == "data" else (other, claimed)
        return _close(size.unit.factor * 8, rate.unit.factor) and _same_number(claimed, other)
    pounds = kinds == {"mass", "money:GBP"} and "pound" in claimed.spelling + other.spelling
    if kinds & {"number", "date", "code"} or kinds == {"degrees", "temperature"} or pounds:
        # Tables and JSON give the unit apart from the number. The "m" of "5m people" is a million.
        millions = [_expand_millions(quantity) for quantity in (claimed, other)]
        return _same_number(claimed, other) or _same_number(*millions)
    return False


def _expand_millions(quantity: Quantity) -> Quantity:
    if quantity.spelling != quantity.figure + "m":
        return quantity
    return replace(quantity, numbers=tuple(number * 1e6 for number in quantity.numbers))


def _compete(claimed: Quantity, other: Quantity) -> bool:
    """Say whether a quantity that does not agree with the claim could be the true value in its place."""
    if claimed.kind == other.kind == "date":
        return not _agree(other, claimed) and any(
            part and known for date in claimed.dates for full in other.dates
            for part, known in zip(date, full, strict=True)
        )  # fmt: skip
    if claimed.kind == other.kind == "code":
        return re.sub(r"[\d.]+", "0", _code_key(claimed)) == re.sub(r"[\d.]+", "0", _code_key(other))
    if not (claimed.numbers and other.numbers):
        return False
    if claimed.kind == other.kind == "number" and claimed.noun.rstrip("s") == other.noun.rstrip("s"):
        return True
    if claimed.kind != "number" and claimed.kind.split(":")[0] == other.kind.split(":")[0]:
        return True
    same_digits = _close(claimed.numbers[0] / claimed.scale, other.numbers[0] / other.scale)
    are_scaled_alike = claimed.kind == other.kind and min(claimed.scale, other.scale) > 1
    return (same_digits and "time" not in (claimed.kind, other.kind)) or are_scaled_alike


def _test_bound(claimed: Quantity, competitors: list[Quantity]) -> dict[Quantity, bool]:
    """Say which values keep the claim's bound. A value with its own bound is a competing rule."""
    if claimed.bound not in ("<", "<=", ">", ">=") or claimed.dates:
        return {}
    return {
        other: (other.values[0] < claimed.values[0]) == ("<" in claimed.bound)
        for other in competitors
        if other.kind == claimed.kind and other.bound in ("", "~")
    }


def _derive(
    claimed: Quantity, given: list[Quantity], claim: str, evidence: str
) -> tuple[str, Sequence[Quantity]] | None:
    """Find a step of arithmetic that gives the claimed value, and return its wording and operands."""
    if claimed.kind in ("time", "code", "date"):
        return None
    operands = [other for other in given if not other.is_loose and other.kind not in ("time", "code")]
    # Only a percentage or a hedged result may be rounded, since rounding invites coincidences.
    may_round = claimed.kind == "percent" or claimed.bound == "~" or claimed.precision != 1
    for value, wording, used in _results(claimed, operands, claim, evidence):
        if _rounds_to(claimed, value) if may_round else _close(claimed.values[0], value):
            return wording, used
    return None


def _multiply(
    total: Quantity, claimed: list[Quantity], competitors: list[Quantity], evidence: str
) -> tuple[Quantity, Quantity] | None:
    """Find the claim's own count and the evidence's rate, as for "3 tickets cost $18" from "$6 each"."""
    for rate in competitors:
        if rate.kind != total.kind or total.kind in ("time", "date", "code"):
            continue
        if _RATE.search(evidence, max(0, rate.start - 30), rate.end + 20):
            for count in claimed:
                is_count = count is not total and count.kind in ("number", "duration")
                if is_count and _close(rate.values[0] * count.numbers[0], total.values[0]):
                    return count, rate
    return None


def _results(
    claimed: Quantity, operands: list[Quantity], claim: str, evidence: str
) -> Iterator[tuple[float, str, Sequence[Quantity]]]:
    """Yield each result that the wording calls for and the units allow."""
    amounts = [other for other in operands if other.kind != "date"]
    alike = [other for other in amounts if other.kind == claimed.kind]
    alike = alike or [other for other in amounts if other.kind == "number"]
    # Plain numbers in a table are taken to be in the claim's unit.
    values = {
        other: other.values[0] * (1 if other.kind == claimed.kind else claimed.unit.factor) for other in alike
    }
    wants_sum, wants_difference = _SUM.search(claim), _DIFFERENCE.search(claim)
    if wants_sum and len(alike) > 2:
        yield sum(values.values()), "{} in total", alike
    if len(alike) <= _MAX_OPERANDS:
        for pair in combinations(alike, 2):
            first, second = values[pair[0]], values[pair[1]]
            if wants_sum:
                yield first + second, "{} in total", pair
            if wants_difference:
                is_rest = re.search(r"\b(?:left|remain|übrig)", claim, re.I)
                difference = abs(first - second) + claimed.unit.offset
                change = "which is {} more" if second > first else "which is {} less"
                yield difference, "{} left" if is_rest else change, pair
    years = [other for other in operands if other.dates and other.dates[0][0]]
    if claimed.kind == "duration" and claimed.unit.factor > 3e7 and len(years) <= 3:
        for pair in combinations(years, 2):
            if wants_difference or len(years) == 2:
                span = abs((pair[0].dates[0][0] or 0) - (pair[1].dates[0][0] or 0))
                yield span * 31557600, "after {}", pair
    if len(amounts) > _MAX_OPERANDS // 2:
        return
    has_rate = _RATE.search(claim) or _RATE.search(evidence)
    for pair in combinations(amounts, 2):
        for base, other in (pair, pair[::-1]):
            whole, part = base.values[0], other.values[0]
            if claimed.kind == "percent":
                if base.kind == other.kind != "percent" and whole:
                    if part < whole:
                        yield part / whole, "{}", pair
                    if wants_difference and base.start < other.start:
                        yield abs(part / whole - 1), "up by {}" if part > whole else "down by {}", pair
            elif base.kind == claimed.kind and other.kind == "percent":
                yield whole * part, "{}", pair
                yield whole * (1 - part), "which leaves {}", pair
                yield whole * (1 + part), "{} in total", pair
            elif base.kind == claimed.kind and other.kind in ("number", "duration") and has_rate:
                yield whole * other.numbers[0], "{} in total", pair
                if other.numbers[0] and _RATE.search(claim):
                    yield whole / other.numbers[0], "{} each", pair


def _respell_moments(quantities: list[Quantity], kinds: set[str]) -> dict[Offsets, str]:
    """Write all times and dates in one style, so that those that differ are as plain as those that agree."""
    edits = {}
    for quantity in quantities:
        if quantity.kind == "time" and "time" in kinds and len(quantity.numbers) == 1:
            edits[quantity.start, quantity.end] = write_time(quantity.numbers[0])
        elif "date" in kinds and len(quantity.dates) == 1:
            gap = " " * quantity.spelling.endswith("T")  # The "T" that joins a date to a time.
            edits[quantity.start, quantity.end] = write_date(quantity.dates[0]) + gap
    return edits


def _spell_alike(
    claimed: Quantity,
    equals: list[Quantity],
    claim_edits: dict[Offsets, str],
    evidence_edits: dict[Offsets, str],
) -> None:
    """Put the evidence's spelling in the claim, which keeps it comparable with other subjects' values."""
    offsets = (claimed.start, claimed.end)
    if claimed.kind == "code" or claimed.is_loose:
        return
    if claimed.kind in ("time", "date"):
        # Only an ambiguous spelling is left, and it takes the reading of its partner.
        for other in equals:
            place = (other.start, other.end)
            if other.kind == claimed.kind and offsets not in claim_edits:
                claim_edits[offsets] = evidence_edits.get(place, other.spelling)
            elif other.kind == claimed.kind and place not in evidence_edits:
                is_whole = claimed.kind == "time" or all(claimed.dates[0])
                evidence_edits[place] = claim_edits[offsets] if is_whole else other.spelling
        return
    firm = [other for other in equals if not other.is_loose and other.kind != "code"]
    if not firm:
        return
    best = min(firm, key=lambda other: (other.kind != claimed.kind, other.spelling != claimed.spelling))
    if best.kind != claimed.kind and _same_number(claimed, best):
        spelling = claimed.spelling.replace(claimed.figure, best.figure, 1)
    else:
        spelling = best.spelling
        for other in firm:
            if other.kind == best.kind and other.spelling != spelling and _agree(other, best):
                evidence_edits[other.start, other.end] = spelling
    is_rounded = not _agree(replace(claimed, precision=0), best)
    if is_rounded and claimed.bound in ("<", ">") and not best.bound:
        # "More than 3 million" holds for 3.1 million, but "more than 3.1 million" would not.
        holds = (best.values[0] < claimed.values[0]) == (claimed.bound == "<")
        claim_edits[claimed.start - len(claimed.hedge) * holds, claimed.end] = spelling
    elif spelling != claimed.spelling:
        claim_edits[offsets] = spelling


def _apply(text: str, edits: dict[Offsets, str]) -> str:
    pieces, position = [], 0
    for (start, end), words in sorted(edits.items()):
        if start >= position:
            pieces += [text[position:start], words]
            position = end
    return "".join(pieces) + text[position:]
