"""What the checker reads: a claim in its place, and passages as one text that keeps their meaning."""

import os
from collections.abc import Iterable

import regex

from headtrace.judge.passages.index import PassageIndex
from headtrace.text.claims import Statement

_QUESTION_WORDS, _TOPIC_WORDS, _BEFORE_WORDS = 30, 14, 16
_MOST_TOPICS = 3
_SELF_CONTAINED = 5  # words; a stock model reads a shorter claim after its question
_SIGNS = {"heading": "# ", "code": "$ "}
_PATH = regex.compile(r"(?r)^.*, ")


def in_place(statement: Statement, question: str) -> str:
    """What our own checker reads before a claim."""
    topics = [_shortened(topic, _TOPIC_WORDS) for topic in statement.topics[-_MOST_TOPICS:]]
    before = _shortened(statement.before, _BEFORE_WORDS)
    place = " > ".join(filter(None, dict.fromkeys([_shortened(question, _QUESTION_WORDS), *topics, before])))
    return f"[{place}] >> {_SIGNS.get(statement.kind, '')}"


def for_stock_model(statement: Statement, question: str) -> str:
    """The same for an entailment model that has seen only whole sentences."""
    is_fragment = len(statement.text.split()) < _SELF_CONTAINED
    lead = statement.topics[-1] if statement.topics else _shortened(question, _QUESTION_WORDS)
    return f"{lead} " if is_fragment and lead else ""


def worded(index: PassageIndex, chosen: Iterable[int]) -> str:
    """In the documents' order. Titles, leads and the paths of fields are said only where they change."""
    parts: list[str] = []
    last, lead, name = None, "", ""
    for at in sorted(set(chosen)):
        passage, text = index.passages[at], index.passages[at].text
        if last is None or index.owners[at] != index.owners[last]:
            parts += ["|"] * (last is not None) + [_closed(index.documents[index.owners[at]].title or "")]
            last, lead, name = None, "", ""
        elif at != last + 1 and passage.kind == "sentence":
            parts.append("...")
        earlier = "" if last is None else index.passages[last].text
        path = _PATH.match(os.path.commonprefix([own.replace(": ", ", ") for own in (earlier, text)]))
        if passage.lead != lead and not earlier.startswith(passage.lead.rstrip(".:")):
            # A record's name begins each of its leads.
            if (own := passage.lead.removeprefix(f"{name}, ")) != name or passage.kind == "sentence":
                parts.append(_closed(own))
            name = name or passage.lead.partition(", ")[0]
        elif passage.kind == "field" and path and index.records[at] == index.records[last or 0]:
            parts[-1], text = parts[-1].removesuffix(".") + ";", text[path.end() :]
        parts.append(_closed(text))
        last, lead = at, passage.lead
    return " ".join(filter(None, parts))


def _closed(text: str) -> str:
    return text.strip() + "." * text.strip()[-1:].isalnum()


def _shortened(text: str, most: int) -> str:
    """Its beginning tends to have its subject, and its end what it leads to."""
    words = text.split()
    kept = words if len(words) <= most else [*words[: most // 2], "...", *words[-(most // 2) :]]
    joined = " ".join(kept)
    return joined if len(joined) <= 10 * most else f"{joined[: 2 * most]} ... {joined[-2 * most :]}"
