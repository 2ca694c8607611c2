"""Patterns for English and German dates and clock times, and how to read and write them."""

import re

Date = tuple[int | None, int | None, int | None]  # Year, month and day, with None for what is not given.

_MONTH_NAMES = (
    "January Januar Jan,February Februar Feb,March März Mar,April Apr,May Mai,June Juni Jun,July Juli Jul,"
    "August Aug,September Sept Sep,October Oktober Oct Okt,November Nov,December Dezember Dec Dez"
)
_MONTHS = [names.split() for names in _MONTH_NAMES.split(",")]
_MONTH_NUMBERS = {name.lower(): number for number, names in enumerate(_MONTHS, 1) for name in names}
# In lower case, "may" and "march" are verbs.
_MONTH = rf"(?!(?-i:ma[yr]))(?:{'|'.join(_MONTH_NUMBERS)})\b"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?"
_YEAR = r"[12]\d{3}(?!\d)"
_AFTER_PREPOSITION = "|".join(
    rf"(?<=\b{word}\ )"
    for word in ("in", "im", "of", "by", "to", "from", "since", "until", "last", "next", "and")
)
_MERIDIEM = r"\ ?(?:[ap]\.m\b\.?|[ap]m\b(?!\ \d\d?\.))"

# Both are for use with re.IGNORECASE and re.VERBOSE.
DATE = rf"""(?=\d)(?:{_YEAR}[-/](?:1[0-2]|0?[1-9])[-/]{_DAY}(?:T(?=\d)|(?!\d))
    | {_DAY}(?:/{_DAY}/(?:{_YEAR}|\d\d\b)|[.-]{_DAY}[.-]{_YEAR})
    | {_DAY}(?:\.?\ |\ of\ |-){_MONTH}(?:\.?,?[ -]{_YEAR})?)
    | (?={_MONTH})(?:{_MONTH}\.?\ (?:the\ )?{_DAY}\b(?![.,:]\d{{1,3}}\b)(?:,?\ ?{_YEAR})?
    | {_MONTH}\.?,?\ (?:of\ )?{_YEAR} | (?:{_AFTER_PREPOSITION}){_MONTH})"""
TIME = rf"""(?:2[0-4]|[01]?\d)(?:(?:[:.][0-5]\d)?(?:{_MERIDIEM}|\ Uhr\b|\ o['’]clock\b)
    | :(?:[0-5]\d|0)(?::[0-5]\d)?(?!\d)(?:{_MERIDIEM})?)
    | (?:12(?::00)?\ )?(?:noon|midday|midnight|mitternacht)\b"""


def read_date(written: str) -> tuple[Date, ...]:
    """Return the readings of text that matches DATE. There are two where day and month could swap."""
    numbers = [int(digits) for digits in re.findall(r"\d+", written)]
    for word in re.findall(r"[^\W\d]+", written.lower()):
        if month := _MONTH_NUMBERS.get(word):
            year, day = next((n for n in numbers if n > 31), None), next((n for n in numbers if n < 32), None)
            return ((year, month, day),)
    if len(numbers) != 3:
        return ()
    first, second, third = numbers
    if first > 31:
        return ((first, second, third),)
    years = [third] if third > 99 else [2000 + third, 1900 + third]
    orders = {(second, first)} if "." in written else {(first, second), (second, first)}
    return tuple((year, month, day) for year in years for month, day in sorted(orders) if month <= 12)


def read_time(written: str) -> tuple[float, ...]:
    """Return the minutes since midnight for text that matches TIME. "5:30" has two readings."""
    written = written.lower()
    if written.endswith(("noon", "day", "night", "nacht")):
        return (0,) if written.endswith("ht") else (720,)
    hour, minute, *_ = [*map(int, re.findall(r"\d+", written)), 0]
    if meridiem := re.search(r"([ap])\.?m", written):
        return ((hour % 12 + 12 * (meridiem[1] == "p" or hour > 12)) * 60 + minute,)
    if hour > 12 or re.search(r"^0|:0$|uhr", written):
        return (hour % 24 * 60 + minute,)
    return (hour * 60 + minute, (hour + 12) % 24 * 60 + minute)


def write_date(date: Date) -> str:
    """Write a date as "March 4, 2021", leaving out what it lacks."""
    year, month, day = date
    parts = (month and _MONTHS[month - 1][0], day and f"{day}{',' if year else ''}", year)
    return " ".join(str(part) for part in parts if part)


def write_time(minutes: float) -> str:
    """Write minutes since midnight as "5:30 PM"."""
    hour, minute = divmod(int(minutes), 60)
    return f"{hour % 12 or 12}:{minute:02} {'AM' if hour < 12 else 'PM'}"
