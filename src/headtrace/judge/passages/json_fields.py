"""The fields of JSON and of Python's dict reprs, as passages."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from headtrace.text.plain_words import Passage, Structure, field_words, key_words, plain_text, value_words
from headtrace.text.sentences import split_sentences

_OPENING = regex.compile(r"(?m)(?:^\ufeff?|: )[ \t]*+\K[{\[]")
_LINE_END = regex.compile(r"[ \t]*+(?:[\r\n]|\Z)")
# The json module gives no positions and reads no Python, so the tokens are read here.
_TOKEN = regex.compile(
    r"""\s*+("(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|[{}\[\](),:]|-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?|"""
    r"true|false|null|True|False|None|NaN|nan|-?Infinity)"
)
_ESCAPE = regex.compile(
    r"\\u[dD][89abAB]\p{AHex}{2}\\u[dD][c-fC-F]\p{AHex}{2}|\\u\p{AHex}{4}|\\x\p{AHex}{2}|\\U000\p{AHex}{5}|\\."
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": " ", "f": "\f"}
_CLOSING = {"{": "}", "[": "]", "(": ")"}
_DEEPEST = 40
_SHORT = 80  # a longer string is prose, and cannot be a name
_NAMING_KEYS = ("name", "title", "label", "id")


class _Node(NamedTuple):
    start: int  # where its key starts, if it has one
    end: int
    key: str
    token: str  # a scalar as written, or the opening bracket
    children: list["_Node"]


class _BrokenJsonError(Exception):
    """Its argument is the offset where reading stopped."""


def find_json(text: str) -> Iterator[Structure]:
    """Yield each JSON value that fills its lines or follows a colon. Broken JSON yields nothing."""
    position = 0
    while opening := _OPENING.search(text, position):
        try:
            root = _parse(text, opening.start(), 0)
        except _BrokenJsonError as error:
            position = max(opening.end(), error.args[0])
            continue
        position = root.end
        is_whole = root.end - root.start >= len(text) / 2 and len(text.strip()) == root.end - root.start
        # A bare "[1]" among prose is a citation marker.
        has_object = root.token == "{" or any(child.children for child in root.children)
        if root.children and _LINE_END.match(text, root.end) and (has_object or is_whole):
            name = _name(root, or_first=not is_whole)
            passages = _fields(root, (), name) if is_whole else _fields(root, (name,), "")
            yield Structure(root.start, root.end, list(passages))


def _token(text: str, position: int) -> regex.Match[str]:
    if match := _TOKEN.match(text, position):
        return match
    raise _BrokenJsonError(position)


def _parse(text: str, position: int, depth: int) -> _Node:
    first = _token(text, position)
    if depth > _DEEPEST or first[1] in "}]),:":
        raise _BrokenJsonError(position)
    children: list[_Node] = []
    position = first.end()
    if closing := _CLOSING.get(first[1]):
        while (following := _token(text, position))[1] != closing:
            if children:
                if following[1] != ",":
                    raise _BrokenJsonError(position)
                position = following.end()
            if closing == "}":
                key = _token(text, position)
                colon = _token(text, key.end())
                if colon[1] != ":" or key[1] in "{}[](),:":
                    raise _BrokenJsonError(position)
                words = key_words(_unescape(key[1])[0] if key[1][0] in "\"'" else key[1])
                child = _parse(text, colon.end(), depth + 1)._replace(start=key.start(1), key=words)
            else:
                child = _parse(text, position, depth + 1)
            children.append(child)
            position = child.end
        position = following.end()
    return _Node(first.start(1), position, "", first[1], children)


def _unescape(token: str) -> tuple[str, list[int]]:
    """A quoted string's value, with the offset in `token` of each of its characters and of its end."""
    parts: list[str] = []
    offsets: list[int] = []
    position = 1
    for escape in _ESCAPE.finditer(token, 1, len(token) - 1):
        code = escape[0][1:]
        if len(code) == 1:
            character = _CONTROLS.get(code, code)
        elif code[0] == "u":
            character = bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", "replace")
        else:
            character = chr(int(code[1:], 16))
        parts += [token[position : escape.start()], character]
        offsets += range(position, escape.start() + 1)
        position = escape.end()
    return "".join(parts) + token[position:-1], [*offsets, *range(position, len(token))]


def _is_string(node: _Node) -> bool:
    return node.token[0] in "\"'"


def _value(node: _Node) -> str:
    if _is_string(node):
        return plain_text(_unescape(node.token)[0]) or "empty"
    if node.token in _CLOSING:
        return ", ".join(_value(child) for child in node.children) or "none"
    return value_words(node.token)


def _name(node: _Node, *, or_first: bool) -> str:
    """What tells an object from its like: a name, title or id, or else a string that it opens with."""
    if node.token != "{":
        return ""
    short = [child for child in node.children if child.token not in _CLOSING and len(child.token) <= _SHORT]
    short = [child for child in short if _value(child) not in {"not known", "empty"}]
    for wanted in _NAMING_KEYS:
        for child in short:
            if child.key.lower().rpartition(" ")[2] == wanted:
                return f"{child.key[:_SHORT]} {_value(child)}" if wanted == "id" else _value(child)
    opens_with_string = short and short[0] is node.children[0] and _is_string(short[0])
    return _value(short[0]) if or_first and opens_with_string else ""


def _fields(node: _Node, path: tuple[str, ...], lead: str) -> Iterator[Passage]:
    if node.token == "{" and node.children:
        for child in node.children:
            own_names = () if child.children or not path else (_value(child), f"{child.key} {_value(child)}")
            parents = path[:-1] if path and path[-1] in own_names else path
            yield from _fields(child, (*parents, child.key), lead)
    elif any(child.children or len(child.token) > _SHORT for child in node.children):
        if len(node.children) > 1:  # the checker cannot count
            count = field_words(path, f"{len(node.children)} items")
            yield Passage(node.start, node.children[0].start, count, lead, "field")
        for number, child in enumerate(node.children, 1):
            name = _name(child, or_first=True)
            numbered = (*path[:-1], f"{path[-1] if path else 'item'} {number}")
            yield from _fields(child, (*path, name) if name else numbered, lead)
    elif sentences := _sentences(node, field_words((lead, *path), "").strip()):
        yield from sentences
    else:
        yield Passage(node.start, node.end, field_words(path, _value(node)), lead, "field")


def _sentences(node: _Node, lead: str) -> list[Passage]:
    """The sentences of a long string that has several, and otherwise nothing."""
    if len(node.token) <= _SHORT or not _is_string(node):
        return []
    value, offsets = _unescape(node.token)
    base = node.end - len(node.token)
    passages = [
        Passage(base + offsets[start], base + offsets[end], plain_text(value[start:end], value), lead)
        for start, end in split_sentences(value)
    ]
    return passages if len(passages) > 1 else []
