"""Word's fields. Each has a code, which is not shown, and most have a result, which is."""

import re
from typing import Any

from headtrace.documents.office.word_numbers import W, setting
from headtrace.documents.office.word_styles import OFF
from headtrace.documents.runs import in_font

_SYMBOL = re.compile(r'(?i)\s*SYMBOL\s+(0x[\da-f]{1,4}|[1-9]\d{0,3})\b(?:.*?\\f\s*"([^"]*)")?')


class Fields:
    """Follows the fields that are open. Their marks must be given in order."""

    def __init__(self) -> None:
        self._codes: list[list[str] | None] = []  # None once the result has begun
        self._in_code = 0

    @property
    def is_in_code(self) -> bool:
        """A code may hold text, such as the result of another field."""
        return self._in_code > 0

    def read(self, mark: Any) -> str:
        """Take a mark or a piece of code, and give what is shown for a field that stores no result."""
        kind, code = mark.get(f"{W}fldCharType"), self._codes[-1] if self._codes else None
        if kind == "begin":
            shown = "" if self.is_in_code else _form_field(mark)
            self._codes.append([])
            self._in_code += 1
            return shown
        if code is not None and kind is None:
            code.append(mark.text or "")
        elif code is not None:
            self._codes[-1] = None
            self._in_code -= 1
        if kind == "end" and self._codes:
            self._codes.pop()
            return "" if self.is_in_code else symbol_field("".join(code or ()))
        return ""


def symbol_field(code: str) -> str:
    """The character that a SYMBOL field shows, and nothing for any other."""
    symbol = _SYMBOL.match(code)
    return in_font(chr(int(symbol[1], 0)), symbol[2]) if symbol else ""


def _form_field(mark: Any) -> str:
    if (box := mark.find(f"*/{W}checkBox")) is not None:
        return "☐" if (setting(box, "checked") or setting(box, "default")) in OFF else "☒"
    choices = mark.find(f"*/{W}ddList")
    chosen = int(setting(choices, "result") or setting(choices, "default") or 0)
    return setting(choices, f"listEntry[{chosen + 1}]") or ""
