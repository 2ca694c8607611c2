"""Find the numbers, measures, times, dates and codes in English or German text, and read their values."""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import pairwise

from text_to_num import text2num

from headtrace.judge.numbers.dates import DATE, TIME, Date, read_date, read_time
from headtrace.judge.numbers.measures import SCALES, UNITS, Unit, unit_named
from headtrace.text.words import guess_language, stop_words

PLAIN = Unit("number")
FRACTION_PRECISION = 0.02


@dataclass(frozen=True)
class Quantity:
    """A value at `text[start:end]`. Each end of a range is a quantity, and they share their unit."""

    start: int
    end: int
    spelling: str  # As written, with a range's shared unit filled in.
    unit: Unit = PLAIN
    numbers: tuple[float, ...] = ()  # Readings in its own unit, likeliest first. Minutes, for a time.
    figure: str = ""  # The number and its scale as written, without the unit.
    scale: float = 1.0
    precision: float = 0.0  # What the last written digit is worth, in its own unit.
    dates: tuple[Date, ...] = ()
    bound: str = ""  # "<", "<=", ">", ">=", "~" (about) or "limit" (up to, within).
    hedge: str = ""  # The words just before `start` that give the bound.
    noun: str = ""  # The next word, which is what a plain number counts.
    is_loose: bool = False  # Often a figure of speech, as in "a day", "one guest" or "first".

    @property
    def kind(self) -> str:
        """Return "number", "date", "time", "code", "percent", "money:USD", "length" or the like."""
        return self.unit.kind

    @property
    def values(self) -> tuple[float, ...]:
        """Return every reading in the base unit of its kind."""
        return tuple(number * self.unit.factor + self.unit.offset for number in self.numbers)

    @property
    def value(self) -> float | None:
        """Return the likeliest reading in base units, or None for a code or a date that is not a year."""
        return self.values[0] if self.numbers else None


_ENGLISH = (
    "(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred|thousand"
    r"|(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b"
)
_GERMAN = (
    "(?:zwei|drei|vier|fünf|sechs|sieben|acht|neun|zehn|elf|zwölf|sechzehn|siebzehn|hundert|tausend"
    "|(?:zwan|vier|fünf|sech|sieb|acht|neun)zig|dreißig|ein(?=und|hundert|tausend)|eins)"
)
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "tenth": 10}
_PARTS |= {"drittel": 3, "viertel": 4}
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_LOOSE = (
    dict.fromkeys(("a", "an", "ein", "eine", "einen", "einem", "einer"), 1.0)
    | dict.fromkeys(("half", "half a", "half an", "hälfte", "halbe", "halben", "halbes"), 0.5)
    | {"twice": 2.0, "both": 2.0, "single": 1.0, "anderthalb": 1.5, "eineinhalb": 1.5, "dozen": 12.0}
    | {word: float(place) for place, word in enumerate(_ORDINALS, 1)}
)
_BOUNDS = {
    words: bound
    for bound, phrases in {
        "<": "less than,fewer than,lower than,under,below,weniger als,unter,<",
        ">": "more than,greater than,higher than,over,above,mehr als,über,>",
        "<=": "at most,no more than,not more than,höchstens,≤,<=",
        ">=": "at least,no less than,not less than,no fewer than,mindestens,≥,>=",
        "limit": "up to,within,maximum of,minimum of,bis zu,maximal",
        "~": "about,around,roughly,approximately,approx.,nearly,almost,close to,estimated,circa,ca.,"
        "etwa,rund,ungefähr,knapp,~,≈",
    }.items()
    for words in phrases.split(",")
}
_VULGAR = "¼½¾⅓⅔⅛⅜⅝⅞"
_TOKEN = re.compile(
    rf"""(?<!\w)(?=\w)(?:
      (?P<pointer>(?:passage|step|document|source|schritt)s?\ ?\d\d?
        (?:(?:,\ and|,|\ and|\ &)\ \d\b){{0,9}}\b)
    | (?P<date>{DATE}) | (?P<time>{TIME})
    | (?P<code>(?!\d{{1,3}}(?:\.\d{{3}})+(?!\.?\d))\d{{1,9}}(?:\.\d{{1,9}}){{2,9}}
        | \d{{1,9}}(?:-\d{{2,9}}){{2,9}}
        | 24/7 | (?:1\d|20)?\d0'?s(?<=\d{{3}}0s)
        | (?!(?:usd|eur|gbp|chf|x)\d)(?:[a-z]{{1,20}}|(?-i:[A-Z]{{1,20}})-)\d\w*(?:\.\d+){{0,9}})
    | (?P<fraction>(?:\d{{1,3}}[ -])?[1-9]\d?[/⁄][1-9]\d?(?![\d/]|\.\d) | (?:\d{{1,3}}\ ?)?[{_VULGAR}])
    | (?P<digits>\d{{1,3}}(?:[ \u202f\xa0'’]\d{{3}}(?!\d)){{1,5}}(?:[.,]\d{{1,9}})?
        | \d{{1,3}}(?:,\d\d){{1,3}},\d{{3}}(?!\d)
        | \d+(?:[.,]\d{{3}}(?!\d)){{0,6}}(?:\.\d+|,\d+(?!,?\d))?(?:e[-+]?\d\d?\b)?)
    | (?P<parts>(?:an?|one|two|three|four|ein|zwei|drei)[ -](?:{"|".join(_PARTS)})s?\b(?:\ of\ an?\b)?)
    | (?P<words>{_ENGLISH}(?:(?:[ -]|(?<=dred)\ and\ |(?<=sand)\ and\ ){_ENGLISH}){{0,12}}
        | {_GERMAN}(?:und|{_GERMAN}){{0,12}}(?:einhalb)?\b)
    | (?P<loose>(?:{"|".join(map(re.escape, sorted(_LOOSE, key=len, reverse=True)))})\b)
    ) | (?P<marker>\[(?<![:=]\ \[)\d\d?(?:[,-]\ ?\d\d?){{0,9}}\]) | (?P<point>\.(?<![\w.)"”]\.)\d{{1,9}})
    | (?P<glued>\d(?<=[a-z]\d)\d{{0,8}}(?:[.,]\d{{1,9}})?)""",
    re.I | re.X,
)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}(?!\d)")
_LOOKS_GERMAN = re.compile(r"[äöüß]|\d (?:Meter|Kilometer|Liter|Euro|Gramm|Tonnen)n?\b")
_LIST_NUMBER = re.compile(r"^[ \t*#>(-]{0,12}(\d\d?)[.)](?=[\s*]|$)", re.M)
_SCALE = re.compile(rf"[ \xa0-]?({'|'.join(SCALES)})\b(?:(?<=mio|mrd|tsd)\.(?= ?\S))?", re.I)
_SHORT_SCALE = re.compile(r"(m|b)\b", re.I)
_AND_A_HALF = re.compile(r"[ -]and[ -]a[ -]half\b", re.I)
_UNIT_WORD = re.compile(r"[ \xa0\u202f-]?(?:[°º]?[^\W\d]{1,20}(?:[23]\b|/[hs]\b|(?<=sq)\.)?|[%‰°$€£¥₹¢℃℉″])")
_CURRENCY = re.compile(r"(US\$|[$€£¥₹]|\b(?:USD|EUR|GBP|CHF|JPY|INR)) ?$")
_MINUS = re.compile(r"(?:(?<![^\s(:=|])(?<![\d%] )(?<!\n)[-−]|\bminus )$")
_HEDGE = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, _BOUNDS))}) ?$", re.I)
_NOUN = re.compile(r"\+?[ -]([^\W\d_]{1,30})")
_SUFFIX = re.compile(r"\w*")
_DECIMAL = re.compile(r"\d+\.\d+")
_VERSION = re.compile(r"\b(?:[vV]ersion|[A-Z]\w+) $")
_OUT_OF = re.compile(r"(?:out of (?:a possible )?|\d/|\bper )$")
_ALWAYS = re.compile(r"(?:7|seven) days (?:a|per) week|24 hours (?:a|per) day", re.I)
_RANGE = re.compile(r" ?[-–—] ?| (?:to|and|or|bis|und|oder) |-to-")
_PRONOUN_BEFORE = re.compile(r"\b(?:the|no|this|that|which|any|each|every|some|another|new|other) $", re.I)
_PRONOUN_AFTER = re.compile(
    r"|of|is|was|has|can|could|may|might|must|should|would|will|that|who|another|to|in"
)


def has_decimal_comma(text: str, default: bool = False) -> bool:
    """Say whether the text's language reads "1,125" as a decimal. Text with no sign of one gets `default`."""
    language = guess_language(text)
    if language == "de":
        return True
    words = set(re.findall(r"[^\W\d_]{2,}", text[:2000].casefold()))
    # Terse English can have a word such as "per" or "de", which does not make it Italian or French.
    if language != "en" and len(words & stop_words(language)) > 1:
        return True
    if (words & stop_words("en")) - stop_words("de"):
        return False
    return default or bool(_LOOKS_GERMAN.search(text, 0, 2000))


def find_quantities(text: str, default_decimal_comma: bool = False) -> list[Quantity]:
    """Return the text's quantities in order. List numbers, citation markers and the pronoun "one" are not.

    "1,125" and "1.125" are read by the text's language, or by the default if it shows none, as in a table.
    """
    decimal_comma = bool(_AMBIGUOUS.search(text)) and has_decimal_comma(text, default_decimal_comma)
    list_numbers = {match.start(1) for match in _LIST_NUMBER.finditer(text)}
    found: list[Quantity] = []
    position = 0
    while match := _TOKEN.search(text, position):
        start, position = match.span()
        if match.lastgroup in ("pointer", "marker"):
            continue
        if start in list_numbers and not re.search(r"\d{4}", match[0]):  # "4. May help" is no date.
            position = start + len(re.split("[.)]", match[0])[0])
        elif match.lastgroup == "date":
            found.append(Quantity(start, position, match[0], Unit("date"), dates=read_date(match[0])))
        elif match.lastgroup == "time":
            found.append(Quantity(start, position, match[0], Unit("time"), read_time(match[0])))
        elif match.lastgroup == "code" or len(match[0]) > 100:
            found.append(Quantity(start, position, match[0], Unit("code")))
        elif amount := _read_amount(text, match, found[-1].end if found else 0, decimal_comma):
            position = amount.end
            if found and (whole := _join_units(text, found[-1], amount)):
                found[-1] = whole
            else:
                found.append(amount)
    for index, (low, high) in enumerate(pairwise(tuple(found))):
        if _RANGE.fullmatch(text, low.end, high.start):
            found[index : index + 2] = _share_unit(found[index], high)
    return found


def _read_digits(digits: str, decimal_comma: bool) -> tuple[tuple[float, ...], float]:
    """Read digits the English or the German way, whichever fits, and give their precision."""
    digits = re.sub(r"[\s'’]", "", digits)
    readings = [
        digits.replace(group, "").replace(point, ".")
        for group, point in (",.", ".,")
        if re.fullmatch(
            rf"(?:\d*|[1-9]\d{{0,2}}(?:\{group}\d\d)*(?:\{group}\d{{3}})+)(?:\{point}\d+)?", digits
        )
    ]
    if not readings:
        return ((float(digits),) if re.fullmatch(r"\d+(\.\d+)?e[-+]?\d+", digits, re.I) else ()), 0.0
    reading = readings[-1 if decimal_comma else 0]
    return (float(reading),), 10.0 ** -len(reading.partition(".")[2])


def _read_words(words: str) -> tuple[float, ...]:
    if words in _LOOSE:
        return (_LOOSE[words],)
    for language in ("en", "de"):
        try:
            return (text2num(words.removesuffix("einhalb"), language) + 0.5 * words.endswith("einhalb"),)
        except ValueError:
            continue
    return ()


def _read_number(form: str | None, written: str, decimal_comma: bool) -> tuple[tuple[float, ...], float]:
    if form in ("words", "loose"):
        return _read_words(written), 1.0
    if form == "parts":
        count, part, *_ = re.split("[ -]", written)
        divisor = _PARTS.get(part.removesuffix("s"), 1)
        return tuple(number / divisor for number in _read_words(count)), FRACTION_PRECISION
    if form == "fraction":
        if written[-1] in _VULGAR:
            written = written[:-1] + " " + unicodedata.normalize("NFKC", written[-1])
        *whole, above, below = map(float, re.findall(r"\d+", written))
        # "4/5" is as often a score as a fraction.
        return (sum(whole) + above / below, *([above] if below in (5, 10) else [])), FRACTION_PRECISION
    return _read_digits(written, decimal_comma)


def _read_unit(text: str, position: int) -> tuple[Unit, int]:
    """Read the longest unit of up to three words, and give where it ends."""
    unit, end, cursor = PLAIN, position, position
    for _ in range(3):
        if not (word := _UNIT_WORD.match(text, cursor)):
            break
        cursor = word.end()
        if named := unit_named(text[position:cursor]):
            unit, end = named, cursor
    return unit, end


def _read_amount(text: str, match: re.Match[str], floor: int, decimal_comma: bool) -> Quantity | None:
    """Read a number with its sign, currency, scale, unit and hedge, going no further back than floor."""
    (start, end), form, written = match.span(), match.lastgroup, match[0].lower()
    numbers, precision = _read_number(form, written, decimal_comma)
    if not numbers:
        return None
    is_digits = form not in ("words", "loose", "parts")
    currency = _CURRENCY.search(text, max(floor, start - 4), start) if is_digits else None
    if half := _AND_A_HALF.match(text, end):
        numbers, precision, end = (numbers[0] + 0.5,), 0.1, half.end()
    scale = 1.0
    while scale < 1e12 and (word := _SCALE.match(text, end)):
        scale, end = scale * SCALES.get(word[1].lower(), 1), word.end()
    if (letter := _SHORT_SCALE.match(text, end)) and (currency or letter[1].isupper()):
        scale, end = 1e6 if letter[1] in "mM" else 1e9, letter.end()
    figure, figure_end = text[start:end], end
    unit, end = (UNITS[currency[1].lower()], end) if currency else _read_unit(text, end)
    # "The first year", "a T-shirt" and "a second chance" are not measures.
    if not is_digits and (written in _ORDINALS or end - figure_end == 2 or text[start:end] == "a second"):
        unit, end = PLAIN, figure_end
    if unit != PLAIN and (half := _AND_A_HALF.match(text, end)):
        numbers, precision, end = (numbers[0] + 0.5,), 0.1, half.end()
    noun = following[1].lower() if (following := _NOUN.match(text, end)) else ""
    if unit == PLAIN and scale == 1 and numbers == (1,) and not is_digits:
        is_article = form == "loose" and written not in ("first", "single")
        if is_article or _PRONOUN_AFTER.fullmatch(noun):
            return None
        if written == "one" and _PRONOUN_BEFORE.search(text, max(0, start - 9), start):
            return None
    if is_digits and unit == PLAIN and (suffix := _SUFFIX.match(text, end)) and suffix[0]:
        if suffix[0].lower() in ("st", "nd", "rd", "th"):
            end = suffix.end()
        elif not re.fullmatch(r"x\d*|[a-z]{4,}", suffix[0]):
            return Quantity(start, suffix.end(), text[start : suffix.end()], Unit("code"))
    start = currency.start() if currency else start
    if start > 1 and (minus := _MINUS.search(text, max(floor, start - 6), start)):
        start, numbers, figure = minus.start(), tuple(-number for number in numbers), "-" + figure
    hedge = _HEDGE.search(text, max(floor, start - 16), start)
    bound = _BOUNDS.get(hedge[1].lower(), "") if hedge else ""
    dates: tuple[Date, ...] = ()
    if unit == PLAIN and re.fullmatch(r"1\d{3}|20\d\d", figure) and not (bound and figure.endswith("0")):
        unit, dates = Unit("date"), ((int(figure), None, None),)
    elif unit == PLAIN and _DECIMAL.fullmatch(figure) and _VERSION.search(text, max(0, start - 20), start):
        unit = Unit("code")
    is_loose = (
        (form == "loose" and scale == 1)
        or (unit == PLAIN and scale == 1 and written in ("one", "elf", "zero", "a third", "a quarter"))
        or bool(_ALWAYS.match(text, start))
        or bool(_OUT_OF.search(text, max(0, start - 18), start))
    )
    return Quantity(
        start, end, text[start:end], unit, tuple(number * scale for number in numbers), figure, scale,
        precision * scale, dates, bound, hedge[0] if hedge else "", noun, is_loose,
    )  # fmt: skip


def _join_units(text: str, large: Quantity, small: Quantity) -> Quantity | None:
    """Read "1 hour and 30 minutes" or "5 ft 10 inches" as a single quantity."""
    if large.kind != small.kind or not large.numbers or small.start - large.end > 5 or small.is_loose:
        return None
    if not max(small.unit.factor, small.values[0]) < large.unit.factor <= small.unit.factor * 100:
        return None
    if text[large.end : small.start] not in ("", " ", " and ", " und "):
        return None
    total = (large.values[0] + small.values[0]) / small.unit.factor
    spelling = text[large.start : small.end]
    return replace(
        small, start=large.start, spelling=spelling, figure=spelling, numbers=(total,), bound=large.bound,
        hedge=large.hedge,
    )  # fmt: skip


def _share_unit(low: Quantity, high: Quantity) -> tuple[Quantity, Quantity]:
    """Give both ends of "5-10 kg", "$2 to 3 million", "5-9 pm" or "2019-21" what only one of them shows."""
    if not low.numbers or not high.numbers or low.is_loose or "code" in (low.kind, high.kind):
        return low, high
    first, last = low.numbers[0], high.numbers[0]
    if high.kind == "time":
        if low.kind == "number" and first in range(1, 25):
            hours = (first % 24,) if first > 12 else (first % 12, first % 12 + 12)
            low = replace(low, unit=high.unit, numbers=tuple(hour * 60 for hour in hours))
        elif low.kind == "time" and len(high.numbers) == 1 and high.spelling[-1].isdigit():
            low = replace(low, numbers=low.numbers[:1])  # Both are on the 24-hour clock.
        return low, high
    if low.dates and high.kind == "number" and first % 100 < last < 100 and high.start - low.end == 1:
        return low, replace(high, unit=low.unit, dates=((int(first // 100 * 100 + last), None, None),))
    if high.dates or low.kind == "time" or first >= last:
        return low, high
    if low.kind.startswith("money") and high.kind == "number" and low.spelling.endswith(low.figure):
        high = replace(high, unit=low.unit, spelling=low.spelling.removesuffix(low.figure) + high.spelling)
    if low.spelling.endswith(low.figure) and (low.kind == "number" or low.unit == high.unit):
        scale = high.scale if low.scale == 1 and first * high.scale < last else 1.0
        is_digits = high.figure[0].isdigit()
        words = high.figure.lstrip("0123456789.,") if is_digits else " " + high.figure.split()[-1]
        figure = low.figure + (words if scale > 1 else "")
        low = replace(
            low, unit=high.unit, numbers=tuple(number * scale for number in low.numbers), figure=figure,
            scale=low.scale * scale, precision=low.precision * scale, noun=high.noun,
            spelling=high.spelling.replace(high.figure, figure, 1),
        )  # fmt: skip
    return low, high
