"""Equations on one line. Without marks between their parts, one half would read as 12."""

import re
from collections.abc import Callable, Iterable
from typing import Any

_SIMPLE = re.compile(r"[-−]?(?:[\d.,]+|[^\W\d]+)|\([^()]*\)")
# By the name of an element in Office's markup or in MathML, the mark that stands before each of its parts.
_OFFICE_MARKS = {"num": "", "den": "/", "sup": "^", "sub": "_", "lim": "_"}
_MATHML_MARKS = {"mfrac": "/", "msup": "^", "msub": "_", "msubsup": "_^", "munderover": "_^"}
_MATHML_MARKS |= {"munder": "_", "mover": "^"}
_SEPARATORS = {"m": "; ", "mr": ", ", "eqArr": "; ", "func": " ", "mtable": "; ", "mtr": ", "}


def office_equation(element: Any, read_run: Callable[[Any], str]) -> str:
    """`read_run` gives the text of a run, which may be struck or hidden as any other."""
    kind = element.tag.rpartition("}")[2]

    def option(name: str, default: str) -> str:
        found = element.find(f"{{*}}{kind}Pr/{{*}}{name}")
        return default if found is None else next(iter(found.values()), "1")

    if kind == "r":
        return read_run(element)
    if kind in ("del", "moveFrom") or (kind == "phant" and option("show", "1") in ("0", "off", "false")):
        return ""
    children = [child for child in element.iterchildren("{*}*") if not child.tag.endswith("Pr")]
    parts = [office_equation(child, read_run) for child in children]
    if not any(parts):
        return ""
    if kind == "d":
        return option("begChr", "(") + option("sepChr", "|").join(parts) + option("endChr", ")")
    if kind == "rad":
        return _root(parts[-1], "".join(parts[:-1]))
    if kind == "nary":
        return f"{option('chr', '∫')}{''.join(parts[:-1])} {parts[-1]}"
    if kind in ("acc", "bar"):
        return parts[0] + option("chr", "\u0302" if kind == "acc" else "\u0305")
    if kind == "f" and option("type", "bar") == "noBar":
        return " over ".join(part.removeprefix("/") for part in parts)
    if kind in _OFFICE_MARKS:
        is_above = element.getparent().tag.endswith("}limUpp")
        return ("^" if is_above else _OFFICE_MARKS[kind]) + _grouped(_joined(parts))
    return _SEPARATORS[kind].join(parts) if kind in _SEPARATORS else _joined(parts)


def mathml_equation(element: Any) -> str:
    """The same for a web page's `math` element."""
    kind, parts = element.tag, [mathml_equation(child) for child in element.iterchildren("*")]
    if kind in ("annotation", "annotation-xml", "mphantom"):
        return ""
    if not parts:
        return (element.text or "").strip()
    if kind in ("msqrt", "mroot"):
        return _root(_joined(parts), "") if kind == "msqrt" else _root(parts[0], parts[-1])
    if kind == "mfenced":
        return element.get("open", "(") + ", ".join(parts) + element.get("close", ")")
    if kind in _MATHML_MARKS:
        marked = (mark + _grouped(part) for mark, part in zip(_MATHML_MARKS[kind], parts[1:], strict=False))
        return _grouped(parts[0]) + "".join(marked)
    return _SEPARATORS[kind].join(parts) if kind in _SEPARATORS else _joined(parts)


def _root(text: str, degree: str) -> str:
    return f"{_grouped(text)}^(1/{_grouped(degree)})" if degree else f"√{_grouped(text)}"


def _grouped(text: str) -> str:
    return text if len(text) < 2 or _SIMPLE.fullmatch(text) else f"({text})"


def _joined(parts: Iterable[str]) -> str:
    """A space keeps a fraction or a power from running into its neighbour: 1 1/2 is not 11/2."""
    joined = [""]
    for part in filter(None, parts):
        last = joined[-1]
        is_after_mark = re.search(r"[/^_√]", last) and last[-1].isalnum() and part[0].isalnum()
        is_before_fraction = last[-1:].isdigit() and part[0].isdigit() and re.search(r"[/^_]", part)
        joined.append(f" {part}" if is_after_mark or is_before_fraction else part)
    return "".join(joined)
