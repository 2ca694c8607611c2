"""Part a prompt that a client has filled in into its instructions, its documents and its question."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from headtrace.chat.joined_documents import elements, outermost, paragraphs, split_documents, tagged_document
from headtrace.text.documents import Document


def _label(words: str) -> re.Pattern[str]:
    """These words at the start of a line, before a colon or as a Markdown heading."""
    plain, heading = rf"[#* ]{{0,6}}(?:{words})\**+ ?[:：]\**+", rf"#{{1,4}} (?:{words})[ \t]*+(?=\r?$)"
    return re.compile(rf"^[ \t]*+(?:{plain}|{heading})", re.MULTILINE | re.IGNORECASE)


_NOUN = r"(?:contexts?|documents?|passages?|sources?|excerpts?|information|search results)"
_QUESTION = _label(
    r"(?:user(?:'s)? |(?:the )?original |answer the (?:given |following )?|here is the )?(?:question|query)"
    r"(?: is as follows)?|frage|pregunta|domanda|pergunta|вопрос|问题|質問"
)
_CONTEXT = _label(r"(?:new |retrieved |relevant )?context|kontext|contexte|contexto|contesto|контекст|上下文")
_OTHER_CONTEXT = _label(rf"(?:retrieved |relevant )?{_NOUN}")
_ANSWER = _label(r"(?:\w{1,12} )?answer|response|antwort|réponse|respuesta|risposta|resposta|ответ|回答|答案")
# What the assistant said before. It is never part of a document or of the question.
_EARLIER = _label(
    r"(?:we have provided an )?(?:existing|original|previous) answer|(?:chat|conversation) history"
)
_POINTER = (
    rf"\b(?:(?:following|provided|retrieved|given|above|these|relevant) (?:\w{{1,12}} ){{0,3}}{_NOUN}"
    rf"|{_NOUN} (?:\w{{1,12}} )?(?:below|above|provided))\b"
)
_INTRODUCTION = re.compile(rf"{_POINTER}[^\n.:]{{0,60}}:", re.IGNORECASE)
_POINTS = re.compile(_POINTER, re.IGNORECASE)
_ADDRESSES = re.compile(
    r"\b(?:answer|question|query|respond|reply|assist|context|concise|brief|summari[sz]e)", re.IGNORECASE
)
_ORDER = re.compile(
    r"^\s*+you are an? .{0,60}\b(?:assistant|expert)|\byou do(?:n't| not) know(?: the answer|,)"
    r"|^\s*+(?:be|keep|always|never|only|do not|don't|if the) .{0,60}\b(?:answer|context|concise|brief)\b"
    r"|^\s*+(?:please )?(?:answer|respond|reply) .{0,60}\b(?:context|documents|question)\b",
    re.IGNORECASE,
)
_RULE = re.compile(r"^[ \t]*+(-{6,}+)[ \t]*+\r?$", re.MULTILINE)
_LINE = re.compile(r"^.*", re.MULTILINE)
_JSON = re.compile(r'^(?:```json\s++)?[ \t]*+(?=(?:\[\s*+)?\{\s*+")', re.MULTILINE)
_WRAPPERS = ("context", "documents", "sources", "search_results", "passages")
_WRAPPER_TAG = re.compile(
    rf"^[ \t]*+</?(?:{'|'.join(_WRAPPERS)})>|<(?:{'|'.join(_WRAPPERS)})>\s*+\Z", re.MULTILINE
)
_LONGEST_INSTRUCTION = 1000  # characters of one line
_MARKS = ("?", "？", "؟")


class PromptParts(NamedTuple):
    """`is_marked` says that tags, rules or a label set the context apart, even an empty one."""

    instructions: str
    documents: list[Document]
    question: str
    is_marked: bool = False
    is_numbered: bool = False  # the ids are those of tags, by which a front end shows its sources


class _Context(NamedTuple):
    before: str
    documents: list[Document]
    after: str
    is_marked: bool = True
    is_numbered: bool = False
    question: str | None = None


def split_prompt(text: str, asks: bool = True) -> PromptParts:
    """A message that `asks` is the user's, and all question if it has no known shape. Others instruct."""
    found = _enclosed(text) or _labelled(_labels_on_own_lines(text), asks) or _introduced(text, asks)
    if found := found or (_around_json(text) if asks else None):
        question, rest = _question_in(found) if asks else ("", [found.before, found.after])
        if question or not asks:
            instructions = "\n\n".join(filter(None, map(str.strip, rest)))
            return PromptParts(instructions, found.documents, question, found.is_marked, found.is_numbered)
    return PromptParts("", [], text) if asks else PromptParts(text, [], "")


def _enclosed(text: str) -> _Context | None:
    """In tags or between rules. Either may also be a document's own text, so the outer one counts."""
    ruled, tagged, wrapped = _between_rules(text), outermost(text), outermost(text, _WRAPPERS)
    first = min((kind[0].start for kind in (tagged, wrapped) if kind), default=len(text))
    if ruled and len(ruled.before) < first:
        return ruled
    if (label := _CONTEXT.search(text, 0, first)) and not _only_instructs(
        text[label.end() : first], every_line=True
    ):
        return None
    if wrapped and not (tagged and tagged[0].start < wrapped[0].start):
        before, after = text[: wrapped[0].start], text[wrapped[-1].end :]
        documents = [document for part in wrapped for document in split_documents(part.content)]
        if not tagged or tagged[0].start < wrapped[-1].end:
            return _Context(before, documents, after, is_numbered=bool(tagged))
    if not tagged:
        return None
    between = [text[last.end : following.start] for last, following in pairwise(tagged)]
    before = "\n".join([text[: tagged[0].start], *filter(str.strip, between)])
    before, after = (_WRAPPER_TAG.sub("", part) for part in (before, text[tagged[-1].end :]))
    return _Context(before, list(map(tagged_document, tagged)), after, is_numbered=True)


def _between_rules(text: str) -> _Context | None:
    rules = list(_RULE.finditer(text))
    if len(rules) < 2:
        return None
    before, label = text[: rules[0].start()], _CONTEXT.search(text, 0, rules[0].start())
    is_heading = before.strip() and not before.rstrip().endswith((".", ":")) and not _ADDRESSES.search(before)
    if is_heading or (label and before[label.end() :].strip()):
        return None
    rules = [rule for rule in rules if rule[1] == rules[0][1]]
    # When a chat engine refines an answer, that stands between a further pair of rules.
    ends = (rule for rule in rules[1:] if _EARLIER.match(text, rule.end() + 1))
    last = next(ends, rules[-1])
    after = text[last.end() :]
    if last is rules[0] or (len(last[1]) < 10 and not _QUESTION.search(after)):
        return None
    return _Context(before, split_documents(text[rules[0].end() : last.start()]), after)


def _labelled(text: str, asks: bool) -> _Context | None:
    """After "Context:", or after a sentence that announces the documents and ends with a colon."""
    if not (label := _context_label(text)):
        return None
    before, rest = text[: label.end()], text[label.end() :]
    if label.re is not _INTRODUCTION:
        before = text[: label.start()]
    if not asks:
        return _trimmed(before, rest, "")
    if asked := _open_question(before):
        # The documents may hold questions of their own. Only the same question, asked again, ends them.
        again = _open_question(rest)
        is_repeated = again and _asked(rest, again)[0] == _asked(before, asked)[0]
        end = again.start() if again and is_repeated else len(rest)
    elif asked := _open_question(rest) or _last(_QUESTION.finditer(rest)):
        end = asked.start()
    else:
        return _unlabelled_question(before, rest)
    return _trimmed(before, rest[:end], rest[end:])


def _labels_on_own_lines(text: str) -> str:
    """Some templates are one long line."""
    if (
        "Context:" not in text
        or "Question:" not in text
        or (_CONTEXT.search(text) and _QUESTION.search(text))
    ):
        return text
    return re.sub(r" (?=Context:|Question:|Answer:\s*+\Z)", "\n", text)


def _context_label(text: str) -> re.Match[str] | None:
    label, other = _CONTEXT.search(text), _OTHER_CONTEXT.search(text)
    candidates = [label] if label else []
    for found in (other, _INTRODUCTION.search(text)):
        # Documents say "Sources:" and "the following information:" too, but not among instructions.
        if found and (found.start() == 0 or _only_instructs(text[: found.end()].rpartition("\n")[0])):
            line = text[text.rfind("\n", 0, found.start()) + 1 : found.end()]
            if found is other or found.start() > len(line) or _ADDRESSES.search(line) or "document" in line:
                candidates.append(found)
    candidates.sort(key=lambda found: found.end())
    for found, following in pairwise(candidates):
        if not _only_instructs(text[found.end() : following.start()], every_line=True):
            return found
    return _last(iter(candidates))


def _only_instructs(text: str, every_line: bool = False) -> bool:
    lines = [line for line in text.splitlines() if line.strip()]
    addressing = [bool(_ADDRESSES.search(line) or _ORDER.search(line)) for line in lines]
    return all(addressing) or (not every_line and addressing[0])


def _introduced(text: str, asks: bool) -> _Context | None:
    """With no label, the documents stand between any instructions and any "Question:"."""
    start = _instructions_end(text)
    if asks and (asked := _open_question(text) or _last(_QUESTION.finditer(text))):
        start = min(start, asked.start())
        found: _Context | None = _trimmed(text[:start], text[start : asked.start()], text[asked.start() :])
    elif not _POINTS.search(text, 0, start):
        return None
    else:
        found = (
            _unlabelled_question(text[:start], text[start:])
            if asks
            else _trimmed(text[:start], text[start:], "")
        )
    return found and found._replace(is_marked=bool(asks and found.documents))


def _around_json(text: str) -> _Context | None:
    if opening := _JSON.search(text):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, opening.end())
            documents = split_documents(re.sub(r"\n\s*\n", "\n", text[opening.end() : end]))
            after = text[end:].lstrip().removeprefix("```")
            asked = value.get("question") if isinstance(value, dict) else None
            question = asked if isinstance(asked, str) and "?" not in after and len(value) > 1 else None
            return _Context(text[: opening.start()], documents, after, is_marked=False, question=question)
    return None


def _instructs(line: str) -> bool:
    """Whether it surely speaks to the model. A document may well have the word "question" in it."""
    is_short = len(line) <= _LONGEST_INSTRUCTION
    return is_short and bool(_ORDER.search(line) or (_POINTS.search(line) and _ADDRESSES.search(line)))


def _instructions_end(text: str) -> int:
    end, goes_on = 0, False
    for line in _LINE.finditer(text):
        follows = goes_on and len(line[0]) <= _LONGEST_INSTRUCTION and _ADDRESSES.search(line[0])
        is_item = goes_on and line[0].lstrip().startswith(("- ", "* "))
        goes_on = bool(follows or is_item or _instructs(line[0]))
        if end and _RULE.match(line[0]):
            return line.end()
        if _EARLIER.match(line[0]) or (line[0].strip() and not goes_on):
            break
        end = line.end() if goes_on else end
    return end


def _trimmed(before: str, context: str, after: str) -> _Context:
    """Move out of the context what follows the documents: earlier answers, instructions and "Answer:"."""
    context = _without_cue(context)
    end = earlier.start() if (earlier := _EARLIER.search(context)) else len(context)
    for paragraph in reversed(paragraphs(context[:end])[1:]):
        if not _instructs(paragraph[0].partition("\n")[0]):
            break
        end = paragraph.start()
    return _Context(before, split_documents(context[:end]), context[end:] + after)


def _unlabelled_question(before: str, rest: str) -> _Context | None:
    """The question is the last line or paragraph, unless it stands before the context."""
    rest = _without_cue(rest).rstrip()
    parts, start = paragraphs(rest), len(rest)
    if not any(mark in before for mark in _MARKS):
        if len(parts) > 1 and (rest.endswith(_MARKS) or re.search("question|query", before, re.IGNORECASE)):
            start = parts[-1].start()
        elif rest.endswith(_MARKS) and not (start := rest.rfind("\n", len(rest) - len(rest.lstrip())) + 1):
            return None
    return _trimmed(before, rest[:start], "")._replace(question=rest[start:].strip() or None)


def _question_in(found: _Context) -> tuple[str, list[str]]:
    """The question, and the rest of what stands around the context."""
    before, after = found.before, found.after
    if found.question:
        return found.question, [before, after]
    for side, other in ((after, before), (before, after)):
        for name in ("user_query", "question", "query"):
            if (tagged := elements(side, name)) and (question := tagged[-1].content.strip()):
                rest = side[: tagged[-1].start] + side[tagged[-1].end :].replace(question, "")
                return question, [other, _without_cue(rest)]
        if label := _open_question(side) or (side is after and _last(_QUESTION.finditer(side))):
            question, end = _asked(side, label)
            return question, [_without_cue(part) for part in (other, side[: label.start()], side[end:])]
    after = _without_cue(after)
    if after.strip() and (any(mark in after for mark in _MARKS) or not before.rstrip().endswith(_MARKS)):
        parts = paragraphs(after)
        start = min(_instructions_end(after), parts[-1].start())
        return after[start:].strip(), [before, after[:start]]
    return before.strip(), [after]


def _open_question(text: str) -> re.Match[str] | None:
    """The last "Question:" that has no answer after it, as an example or a list of FAQ has."""
    end = len(text := _without_cue(text))
    for label in reversed(list(_QUESTION.finditer(text))):
        earlier = _EARLIER.search(text, label.end(), end)
        if not _ANSWER.search(text, label.end(), earlier.start() if earlier else end):
            return label
        end = label.start()
    return None


def _asked(text: str, label: re.Match[str]) -> tuple[str, int]:
    """The question after this label, and where it ends."""
    following = (pattern.search(text, label.end()) for pattern in (_ANSWER, _EARLIER, _CONTEXT))
    end = min((found.start() for found in following if found), default=len(text))
    return text[label.end() : end].strip().removesuffix("Answer:").strip(), end


def _without_cue(text: str) -> str:
    """Without a closing "Answer:"."""
    cue = _last(_ANSWER.finditer(text))
    return text[: cue.start()] if cue and not text[cue.end() :].strip() else text


def _last(matches: Iterator[re.Match[str]]) -> re.Match[str] | None:
    return max(matches, key=lambda match: match.start(), default=None)
