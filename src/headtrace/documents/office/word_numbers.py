"""The numbers that Word puts before list items and clauses. Its files hold only the rules for them."""

import re
from collections import defaultdict
from typing import Any

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_ROMAN = {1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl"}
_ROMAN |= {10: "x", 9: "ix", 5: "v", 4: "iv", 1: "i"}


def setting(element: Any, *path: str) -> str | None:
    """The value of a property below this element. One that is merely present is "1"."""
    found = None if element is None else element.find("/".join(W + step for step in path))
    return None if found is None else found.get(f"{W}val", "1")


class Numbering:
    """Counts a document's paragraphs, which must be given in order."""

    def __init__(self, root: Any) -> None:
        self._rules = {rule.get(f"{W}abstractNumId"): rule for rule in root.iterfind(f"{W}abstractNum")}
        self._lists = {own.get(f"{W}numId"): own for own in root.iterfind(f"{W}num")}
        # A list style keeps its levels in one rule, and other rules only name the style.
        defined = {setting(rule, "styleLink"): key for key, rule in self._rules.items()}
        named = {key: setting(rule, "numStyleLink") for key, rule in self._rules.items()}
        self._links = {key: defined[style] for key, style in named.items() if style and style in defined}
        self._counts: dict[str | None, dict[int, int]] = defaultdict(dict)  # lists of one rule count on
        self._begun: set[tuple[str, int]] = set()

    def label(self, list_id: str, depth: int) -> str:
        """What stands before the next item at this depth, such as "4.2". Every bullet is "-"."""
        if (level := self._level(list_id, depth)) is None:
            return ""
        if setting(level, "numFmt") == "bullet":
            return "-"
        own = self._lists[list_id]
        counts = self._counts[self._rule_of(own)]
        counts[depth] = counts[depth] + 1 if depth in counts else _start(level)
        restart = setting(own, f"lvlOverride[@{W}ilvl='{depth}']", "startOverride")
        if restart and (list_id, depth) not in self._begun:
            counts[depth] = int(restart)
        self._begun.add((list_id, depth))
        for deeper in [at for at in counts if at > depth]:
            del counts[deeper]

        def shown(field: re.Match[str]) -> str:
            above = self._level(list_id, at := int(field[1]) - 1)
            form = "decimal" if setting(level, "isLgl") else setting(above, "numFmt")
            return list_number(counts.setdefault(at, _start(above)), form or "")

        return re.sub(r"%([1-9])", shown, (setting(level, "lvlText") or "")[:100])

    def _rule_of(self, own: Any) -> str | None:
        key = setting(own, "abstractNumId")
        return self._links.get(key, key)

    def _level(self, list_id: str, depth: int) -> Any:
        own, path = self._lists.get(list_id), f".//{W}lvl[@{W}ilvl='{depth}']"
        holders = (holder for holder in (own, self._rules.get(self._rule_of(own))) if holder is not None)
        return next((level for holder in holders for level in holder.iterfind(path)), None)


def _start(level: Any) -> int:
    return int(setting(level, "start") or 0)


def list_number(number: int, form: str) -> str:
    """The number in a form as Word names it, such as "lowerLetter" or "upperRoman"."""
    text = ""
    if form.endswith("Letter") and 0 < number < 4000:
        text = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif form.endswith("Roman") and 0 < number < 4000:
        for value, letters in _ROMAN.items():
            times, number = divmod(number, value)
            text += letters * times
    else:
        return "" if form == "none" else f"{number:02}" if form == "decimalZero" else str(number)
    return text.upper() if form.startswith("upper") else text
