"""The lines of INI, TOML, YAML and similar settings, as passages."""

from collections.abc import Iterator

import regex

from headtrace.text.plain_words import Passage, Structure, field_words, key_words, value_words

_LINE = regex.compile(r"(?m)^(?P<indent>[ \t]*+)(?P<line>\S(?:[^\r\n]*\S)?)")
_SETTING = regex.compile(
    r"\[{1,2}(?P<section>\p{L}[\w. \"-]{0,60})\]{1,2}|"
    r"(?P<dash>- +)?(?:export )?(?P<key>[\p{L}_][\w.-]{0,80}+)[ \t]*+"
    r"(?P<sign>=(?!=)|:(?!\S))[ \t]*+(?P<value>.*)|"
    r"(?P<dash>- +)(?P<value>.+)"
)
_CODE_KEY = regex.compile(r"^\p{Ll}|_")
_COMMENT = regex.compile(r"""("[^"]*+"|'[^']*+'|.*?)(?:(?<!\s)\s++# *+(.*))?""")
_PROSE = regex.compile(r"\p{Ll}{2}[.!?] \p{Lu}|(?:\p{L} \p{L}+){2}[.!?]$|.{200}")

_Line = tuple[regex.Match[str], regex.Match[str]]  # a line in the document, and its parts


def find_settings(text: str) -> Iterator[Structure]:
    """Yield a structure for each line of settings. Comment lines and labelled prose are left alone."""
    run: list[_Line] = []
    before = previous = ""
    previous_end = 0
    for line in _LINE.finditer(text):
        is_comment = line["line"].startswith(("#", ";", "```", "~~~", "---"))
        if text.count("\n", previous_end, line.start()) > 1:
            previous = ""
        parts = _SETTING.fullmatch(line["line"])
        if parts and (parts["key"] or parts["section"] or run) and not _is_prose(parts):
            if not run:
                before = previous
            run.append((line, parts))
        elif run and line["line"][0] not in "#;":
            wraps = bool(previous) and line["line"][0].islower()
            yield from _settings(run, in_paragraph=wraps or before[-1:] not in ".:")
            run = []
        previous, previous_end = "" if is_comment else line["line"], line.end()
    yield from _settings(run, in_paragraph=before[-1:] not in ".:")


def _is_prose(parts: regex.Match[str]) -> bool:
    value = parts["value"] or ""
    return not value.startswith(("'", '"', "[")) and _PROSE.search(value.partition("#")[0]) is not None


def _settings(run: list[_Line], *, in_paragraph: bool) -> Iterator[Structure]:
    pairs = [(line, parts) for line, parts in run if parts["key"] and parts["value"]]
    is_code = any(
        parts["sign"] == "=" or _CODE_KEY.search(parts["key"]) or (line["indent"] and not parts["dash"])
        for line, parts in pairs
    )
    if not is_code or (in_paragraph and len(pairs) < 2):
        return
    section = ""
    parents: list[tuple[int, str]] = []  # each open key or list item, with its indent
    for index, (line, parts) in enumerate(run):
        start, end = line.span("line")
        if parts["section"]:
            section, parents = key_words(parts["section"]), []
            yield Structure(start, end, [])
            continue
        depth, key = _depth(line, parts), key_words(parts["key"] or "")
        while parents and parents[-1][0] >= depth:
            parents.pop()
        path = [name for _, name in parents]
        value, comment = _split_comment(parts["value"] or "")
        has_children = not value and index + 1 < len(run) and _depth(*run[index + 1]) > depth
        if parts["dash"] and key:
            # An item's first value names it in the lines that follow.
            is_name = key.endswith(("name", "title")) or not value
            parents.append((depth, value if is_name else f"{key} {value}"))
            depth += 2 * len(parts["dash"]) - 1
        if has_children:
            parents.append((depth, key))
            yield Structure(start, end, [])
        elif (key or path) and value not in {"|", ">", "|-", ">-"}:
            words = value_words(value) + (f" ({comment})" if comment else "")
            passage = Passage(start, end, field_words([*path, key], words), section, "field")
            yield Structure(start, end, [passage])


def _depth(line: regex.Match[str], parts: regex.Match[str]) -> int:
    """Twice the indent, and one more for a list item, which may stand in its key's own column."""
    return 2 * len(line["indent"]) + bool(parts["dash"])


def _split_comment(written: str) -> tuple[str, str]:
    if written.startswith("#") and written[1:2] in " ":
        return "", written[1:].strip()
    match = _COMMENT.fullmatch(written)
    value, comment = match.groups("") if match else (written, "")
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return " ".join((value[1:-1] if is_quoted else value).split()), comment
