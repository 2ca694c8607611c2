"""How formatting changes what a run of text says, in any format.

A reader marks each run as it meets it, and `finished` settles the marks once their neighbours are known.
"""

import re
from functools import cache

# Unicode keeps these code points for a program's own use.
LEFT_OUT, _UP, _DOWN, _END = "\ufdd0", "\ufdd1", "\ufdd2", "\ufdd3"
_NEIGHBOURS = re.compile(f"([{_UP}{_DOWN}])([^{_UP}-{_END}]*(?:{_END}\\1[^{_UP}-{_END}]*)*){_END}")
_FRACTION = re.compile(f"(\\d?){_UP}(\\d+){_END}[/⁄]{_DOWN}(\\d+){_END}")
_GAP = re.compile(f"( ?){LEFT_OUT}[ {LEFT_OUT}]*")
_ORDINAL = re.compile(r"(?i)st|nd|rd|th|[eè]re?|[eè]me|[eoaºª]")
_NUMBER = re.compile(r"[-+−–]?[.,]?\d")
# A soft hyphen is not seen, and a hyphen that does not break is still a hyphen.
_PLAIN = str.maketrans({"\u00ad": "", "\u2011": "-", _UP: "", _DOWN: "", _END: ""})
_SYMBOL_AREA = 0xF000  # Windows puts a symbol font's 256 codes here, among the private characters


def shifted(text: str, height: float) -> str:
    """Mark a run that stands above the line, if `height` is positive, or below it."""
    return f"{_UP if height > 0 else _DOWN}{text}{_END}" if height and text else text


def finished(text: str) -> str:
    """Without its marks, and with `^` or `_` where 10 to the 6th would otherwise read as 106."""
    text = _GAP.sub(lambda gap: " " * (" " in gap[0]), text)
    text = _FRACTION.sub(lambda parts: f"{parts[1]} {parts[2]}/{parts[3]}".lstrip(), text)
    return _NEIGHBOURS.sub(_script, text).translate(_PLAIN)


def _script(match: re.Match[str]) -> str:
    text, (start, end) = match[2].translate(_PLAIN), match.span()
    before, after = match.string[start - 1 : start], match.string[end : end + 1]
    if match[1] == _DOWN:
        mark = "_" * (before.isdigit() and text[:1].isdigit())
    else:
        is_attached = (before.isalnum() or before == ")") and re.match(r"[-+−–(]?\w", text)
        is_ordinal = before.isdigit() and _ORDINAL.fullmatch(text.strip())
        mark = "^" * bool(_NUMBER.match(text.lstrip()) or (is_attached and not is_ordinal))
    runs_on = (text[-1:].isdigit() and after.isdigit()) or (mark and text[-1].isalpha() and after.isalpha())
    return mark + (text.lstrip() if mark else text) + " " * bool(runs_on)


def in_font(text: str, font: str | None) -> str:
    """What these characters show in that font. In Symbol, an m is a µ."""
    table = _symbol_fonts().get(re.sub(r"[\s-]|mt$|regular$", "", font.lower())) if font else None
    return text.translate(table) if table else text


def is_private_symbol(character: str) -> bool:
    """Whether only its font can tell what it means."""
    return _SYMBOL_AREA <= ord(character) <= _SYMBOL_AREA + 0xFF


@cache
def _symbol_fonts() -> dict[str, dict[int, int]]:
    from mammoth.docx.dingbats import dingbats

    fonts: dict[str, dict[int, int]] = {}
    for (font, code), meaning in (dingbats | {("Symbol", ord("m")): ord("µ")}).items():
        table = fonts.setdefault(font.lower().replace(" ", ""), {})
        table[_SYMBOL_AREA + code] = meaning
        if code != 0xA0:  # typed, this is a space that does not break
            table[code] = meaning
    # Whoever types these in Symbol means them, and not the signs that share their codes.
    for typed in "µ×÷":
        del fonts["symbol"][ord(typed)]
    # LibreOffice draws Symbol's characters with a font of its own, under the same private codes.
    fonts["opensymbol"] = {code: meaning for code, meaning in fonts["symbol"].items() if code >= _SYMBOL_AREA}
    return fonts
