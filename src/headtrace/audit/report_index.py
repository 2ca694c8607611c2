"""The words of a report's rows, kept so that a search need not unpack the rows. packs.js reads it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from headtrace.results import printable

_ACCENTS = re.compile("[\u0300-\u036f]")


def words_of(text: str) -> set[str]:
    """In lower case, and without accents. A search looks inside them, so it suits scripts without spaces."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", printable(text)))
    return set(plain.lower().replace("ς", "σ").split())


class WordIndex:
    """Its words, and for each the steps from one row that has it to the next. Spaces part them in both."""

    def __init__(self) -> None:
        self.rows = 0
        self._steps: dict[str, list[str]] = defaultdict(list)
        self._next: dict[str, int] = {}

    def add(self, rows: Iterable[set[str]]) -> None:
        """Add the words of further rows."""
        for words in rows:
            for word in words:
                self._steps[word].append(_step(self.rows - self._next.get(word, 0)))
                self._next[word] = self.rows + 1
            self.rows += 1

    def words(self) -> str:
        return " ".join(sorted(self._steps))

    def steps(self) -> str:
        """These would gain nothing by packing, and have no character that HTML must escape."""
        return " ".join("".join(self._steps[word]) for word in sorted(self._steps))


@cache
def _step(skipped: int) -> str:
    """Any digits of base 20, from "'" on, and a last one of base 64, from "?" on."""
    high, last = divmod(skipped, 64)
    digits = chr(ord("?") + last)
    while high:
        high, digit = divmod(high, 20)
        digits = chr(ord("'") + digit) + digits
    return digits
