"""The CSS that applies to each element of a page, on a desktop's screen."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

import cssselect2
import tinycss2

from headtrace.errors import InputError

LinkedFiles = Callable[[str], bytes]  # by an address relative to the page; empty if it is not at hand
Style = dict[str, str]
_Declaration = tuple[bool, str, str]  # whether it is important, its property and its value

# Only these bear on what the text says.
_PROPERTY = re.compile(
    r"display|(?:content-)?visibility|opacity|content|color|background(?:-color|-image)?|font(?:-size|-family)?|"
    r"text-(?:decoration(?:-line)?|indent)|vertical-align|position|float|left|top|(?:max-)?(?:height|width)|"
    r"overflow|clip(?:-path)?|list-style(?:-type)?|animation(?:-name)?|mso-hide"
)
_SAME_AS = {"text-decoration-line": "text-decoration", "list-style-type": "list-style"}
_SAME_AS |= {"background-color": "background", "animation-name": "animation"}
_COLOURS = {"color", "background", "background-image"}
_SCANS_SIBLINGS = re.compile(r"~(?!=)|-of-type|:has\(")
_MOST_SIBLING_PAIRS = 10**8  # such selectors take time with the square of an element's children
_SCREEN_WIDTH = 1280  # pixels
_WIDTH = re.compile(r"\(\s*(?:(min|max)-width\s*:|width\s*([<>])=?)\s*(\d+(?:\.\d+)?)(px|r?em)\s*\)")
_LONGEST_SELECTOR = 100_000  # characters; nesting can double one at each level


class _Element(cssselect2.ElementWrapper):
    @property
    def previous_siblings(self) -> Iterator[Any]:
        """The library keeps a list of them for each element, so its memory would grow with their square."""
        sibling = self
        while (sibling := sibling.previous) is not None:
            yield sibling


class StyleSheets:
    """The rules in a page's `style` elements, and in the files that it links to."""

    def __init__(self, tree: Any, linked: LinkedFiles, name: object) -> None:
        self._tree, self._linked, self._matcher = tree, linked, cssselect2.Matcher()
        self._name, self._read = name, set[str]()
        self._names = {f".{own}" for classes in tree.xpath("//@class") for own in classes.split()}
        self._names |= {f"#{own}" for own in tree.xpath("//@id")}
        self._is_crowded = sum(len(element) ** 2 for element in tree.iter("*")) > _MOST_SIBLING_PAIRS
        self.knows_colours = True  # unless a rule that may set one cannot be applied
        for element in tree.xpath("(//style | //link)[not(ancestor::noscript or ancestor::template)]"):
            if not _is_for_screen(element.get("media", "")) or "disabled" in element.attrib:
                continue
            if element.tag == "style":
                self._add(tinycss2.parse_stylesheet(re.sub(r"<!\[CDATA\[|]]>", "", element.text or "")), "")
            elif element.get("rel", "").lower().split() == ["stylesheet"]:
                self._add_file(element.get("href", ""))

    def styles(self) -> Iterator[tuple[Any, dict[str | None, Style]]]:
        """Each element in order, with its own style under None, and those of its `before` and `after`."""
        for wrapped in _Element.from_html_root(self._tree).iter_subtree():
            element = wrapped.etree_element
            matches = sorted(self._matcher.match(wrapped), key=lambda match: match[3][0])
            found = [(pseudo, own) for _, _, pseudo, (_, declared) in matches for own in declared]
            if inline := element.get("style"):
                found += [(None, own) for own in _declarations(tinycss2.parse_blocks_contents(inline))]
            styles: dict[str | None, Style] = {None: {}}
            for pseudo, (_, name, value) in sorted(found, key=lambda pair: pair[1][0]):
                styles.setdefault(pseudo, {})[name] = value
            yield element, styles

    def _add_file(self, address: str) -> None:
        if address not in self._read:
            self._read.add(address)
            content = self._linked(address)
            self.knows_colours &= bool(content)
            self._add(tinycss2.parse_stylesheet_bytes(content)[0], address)

    def _add(self, rules: Iterable[Any], address: str, parent: str = "", is_layer: bool = False) -> None:
        """A rule within a layer gives way to any other. `parent` is the selector that these are nested in."""
        for rule in rules:
            if rule.type not in ("qualified-rule", "at-rule"):
                continue
            prelude = tinycss2.serialize(rule.prelude).strip()
            keyword = getattr(rule, "lower_at_keyword", None)
            if keyword == "import":
                target = re.match(r"""(?i)(?:url\(\s*)?["']?([^"')]*)["']?\s*\)?(.*)""", prelude)
                if target and _is_for_screen(target[2]):
                    self._add_file(posixpath.normpath(posixpath.join(posixpath.dirname(address), target[1])))
                continue
            if keyword is None:
                nested = (
                    prelude.replace("&", f":is({parent})")
                    if "&" in prelude
                    else f":is({parent}) :is({prelude})"
                )
                selector = nested if parent else prelude
            elif keyword == "layer" or (keyword in ("media", "supports") and _holds(keyword, prelude)):
                selector = parent
            else:
                continue
            if len(selector) > _LONGEST_SELECTOR:
                continue
            contents = tinycss2.parse_blocks_contents(rule.content or [])
            if selector and (declared := _declarations(contents)):
                for own in self._possible(selector):
                    self._add_rule(own, declared, is_layer)
            self._add(contents, address, selector, is_layer or keyword == "layer")

    def _possible(self, selectors: str) -> Iterator[str]:
        """Those whose classes and ids are on the page. A framework has thousands of others."""
        for is_comma, group in groupby(
            tinycss2.parse_component_value_list(selectors), key=lambda own: own == ","
        ):
            tokens = list(group)
            names = {f"#{own.value}" for own in tokens if own.type == "hash"}
            names |= {f".{own.value}" for dot, own in pairwise(tokens) if dot == "." and own.type == "ident"}
            if not is_comma and names <= self._names:
                yield tinycss2.serialize(tokens)

    def _add_rule(self, selector: str, declared: list[_Declaration], is_layer: bool) -> None:
        if self._is_crowded and _SCANS_SIBLINGS.search(selector):
            if any(name not in _COLOURS for _, name, _ in declared):
                raise InputError(
                    f"{self._name} is too long for its CSS rule {selector.strip()[:80]}. Split it."
                )
            self.knows_colours = False  # as for a long table's stripes
            return
        with suppress(cssselect2.SelectorError):  # a browser too drops a selector that it does not know
            for compiled in cssselect2.compile_selector_list(selector):
                self._matcher.add_selector(compiled, (not is_layer, declared))


def _declarations(contents: Iterable[Any]) -> list[_Declaration]:
    found = []
    for own in contents:
        if own.type == "declaration" and _PROPERTY.fullmatch(name := own.lower_name):
            if name == "content":
                value = "".join(token.value for token in own.value if token.type == "string")
            else:
                value = (
                    tinycss2.serialize(token for token in own.value if token.type != "comment")
                    .strip()
                    .lower()
                )
            found.append((own.important, _SAME_AS.get(name, name), value))
    return found


def _holds(keyword: str, condition: str) -> bool:
    return _is_for_screen(condition) if keyword == "media" else not condition.startswith("not")


def _is_for_screen(queries: str) -> bool:
    def holds(term: str) -> bool:
        if width := _WIDTH.fullmatch(term):
            pixels = float(width[3]) * (1 if width[4] == "px" else 16)
            return (pixels <= _SCREEN_WIDTH) == (width[1] == "min" or width[2] == ">")
        return term in ("", "all", "screen")

    for query in queries.lower().split(","):
        first, *terms = map(str.strip, query.strip().removeprefix("only ").split(" and "))
        if all(map(holds, [first.removeprefix("not "), *terms])) != first.startswith("not "):
            return True
    return False
