"""Write into a page's own text what its styles do to it, so that the text alone says what a reader sees."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from tinycss2.color3 import parse_color

from headtrace.documents.runs import LEFT_OUT, in_font, shifted
from headtrace.documents.web.style_sheets import LinkedFiles, Style, StyleSheets

_NEVER_SHOWN = {
    "template",
    "noscript",
    "title",
    "datalist",
    "iframe",
    "noframes",
    "noembed",
    "video",
    "audio",
}
_NEVER_SHOWN |= {"canvas", "desc", "metadata", "defs", "rt", "rp", "script", "style"}
_STRUCK = ("s", "strike", "del")
_HEIGHTS = {"sup": 1, "super": 1, "sub": -1}
_ZERO = re.compile(r"(?:0*\.)?0+(?:[a-z]+|%)?(?:/.*)?")
_FAR_OFF = re.compile(r"-(?:\d{4,}|999)(?:px|pt)|-\d{3,}r?em")
_CLIPPED = re.compile(r"rect\((?:[01](?:px)?[, ]*){4}\)|inset\((?:50|100)%\)")
_PRIVATE = re.compile("[\ue000-\uf8ff]")  # icons
_WHITE = (1, 1, 1, 1)


class _Inherited(NamedTuple):
    is_struck: bool = False
    is_invisible: bool = False
    has_no_size: bool = False
    colour: Any = (0, 0, 0, 1)
    background: Any = _WHITE  # None where it is not known
    font: str = ""
    height: int = 0
    has_list_marks: bool = True

    def shown(self, text: str | None) -> str | None:
        if not text or text.isspace():
            return text
        is_clear = self.colour and self.background and (self.colour == self.background or self.colour[3] == 0)
        if self.is_struck or self.is_invisible or self.has_no_size or is_clear:
            return " " * text[0].isspace() + LEFT_OUT + " " * text[-1].isspace()
        return shifted(in_font(text, self.font), self.height)


def apply_styles(tree: Any, linked: LinkedFiles, name: object) -> None:
    """Take out what is hidden or struck, and mark what is raised or lowered."""
    sheets = StyleSheets(tree, linked, name)
    states = {None: _Inherited()}
    unseen = []
    for element, styles in list(sheets.styles()):  # all are matched before the tree changes
        if (above := states.get(element.getparent())) is None:
            continue
        if element is not tree and element.tag != "body" and _is_unseen(element, styles[None]):
            unseen.append(element)
            continue
        state = _inherited(above, element, styles[None])
        state = states[element] = state if sheets.knows_colours else state._replace(background=None)
        before, after = (
            _PRIVATE.sub("", styles.get(side, {}).get("content", "")) for side in ("before", "after")
        )
        gap = " " * (styles[None].get("display") == "block" or styles[None].get("float") == "right")
        element.text = state.shown(gap + before + (element.text or ""))
        for child in element:
            child.tail = state.shown(child.tail)
        if after or gap:
            element.append(added := element.makeelement("span"))
            added.text = state.shown(after + gap)
        if element.tag == "li" and not state.has_list_marks:
            element.set("type", "none")
    for element in unseen:
        # Joining its tail to the text before it would take time with the square of their number.
        element.clear(keep_tail=True)
        element.tag = "unseen"


def _is_unseen(element: Any, style: Style) -> bool:
    is_closed = "hidden" in element.attrib or (element.tag == "dialog" and "open" not in element.attrib)
    if is_closed or element.tag in _NEVER_SHOWN or element.get("display") == "none":
        return True
    sizes = (style.get(name, "") for name in ("height", "max-height", "width", "max-width"))
    is_placed = style.get("position") in ("absolute", "fixed", "relative")
    offsets = ("text-indent", "left", "top") if is_placed else ("text-indent",)
    return bool(style) and (
        style.get("display") == "none"
        or style.get("content-visibility") == "hidden"
        or style.get("mso-hide") == "all"  # Word's hidden text
        or (bool(_ZERO.fullmatch(style.get("opacity", ""))) and "animation" not in style)
        or (style.get("overflow") in ("hidden", "clip") and any(map(_ZERO.fullmatch, sizes)))
        or any(_FAR_OFF.fullmatch(style.get(name, "")) for name in offsets)
        or any(_CLIPPED.fullmatch(style.get(name, "")) for name in ("clip", "clip-path"))
    )


def _inherited(above: _Inherited, element: Any, style: Style) -> _Inherited:
    changed: dict[str, Any] = {}
    if "line-through" in style.get("text-decoration", "line-through" * (element.tag in _STRUCK)):
        changed["is_struck"] = True
    if style.get("visibility") in ("visible", "hidden", "collapse") and element.tag not in ("html", "body"):
        changed["is_invisible"] = style["visibility"] != "visible"
    size = style.get("font-size") or style.get("font", "").partition(" ")[0]
    if size and (_ZERO.fullmatch(size) or not re.search(r"\d(?:em|%)$|inherit", size)):
        changed["has_no_size"] = bool(_ZERO.fullmatch(size))
    if (colour := style.get("color", element.get("color", element.get("text", "inherit")))) != "inherit":
        changed["colour"] = _colour(colour)
    if background := style.get("background", element.get("bgcolor")):
        colour = _colour(background)
        changed["background"] = colour if colour and colour[3] == 1 else None
    if "background-image" in style or "background" in element.attrib or "position" in style:
        changed["background"] = None  # it may lie on a picture
    if font := style.get("font-family", element.get("face")):
        changed["font"] = font.partition(",")[0].strip("\"' ")
    if height := _HEIGHTS.get(style.get("vertical-align", "")) or _HEIGHTS.get(element.tag):
        changed["height"] = height
    if "list-style" in style:
        changed["has_list_marks"] = "none" not in style["list-style"]
    return above._replace(**changed) if changed else above


@lru_cache(maxsize=256)
def _colour(value: str) -> Any:
    colour = parse_color(value)
    return None if isinstance(colour, str) else colour
