"""Tell a model's reasoning from the final answer that follows it, in a whole text or a growing one."""

import re
from typing import NamedTuple

from headtrace.text.growing import certain_part

_OPEN, _CLOSE = "<think>", "</think>"
_MESSAGE_ENDS = ("<|end|>", "<|return|>", "<|call|>")  # of harmony, the format of gpt-oss
MARKERS = (_OPEN, _CLOSE, "<|start|>", "<|channel|>", "<|message|>", *_MESSAGE_ENDS)

_BLOCK = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)
_OPEN_BLOCK = re.compile(r"\s*(?:<think>)?(.*?)(?:</think>|\Z)", re.DOTALL)
_HEADER = re.compile(r"\s*<\|(?:start|channel)\|>(?!\s)(.*?)(?:<\|message\|>|\Z)", re.DOTALL)
_MESSAGE = re.compile(r"(.*?)(?:<\|(?:end|return|call)\|>|(?=<\|(?:start|channel)\|>)|\Z)", re.DOTALL)
# What is left of harmony in a log whose writer skipped special tokens.
_UNMARKED = re.compile(r"\s*analysis(\S.*?)assistantfinal", re.DOTALL)
_MENTION = re.compile(r"""[`"'“‘(]</think>[`"'”’)]| </think>(?: *[a-z.,;:)]|\s*\Z)""")


class Split(NamedTuple):
    """`answer` stands in the text from `start` on. A text with no markers is all answer."""

    reasoning: str | None
    answer: str
    start: int


def split_reasoning(text: str, *, is_open: bool | None = None, is_growing: bool = False) -> Split:
    """Reasoning counts only before the answer, so a later marker is the answer's own text.

    Args:
        is_open: Whether the prompt ended inside `<think>`. If that is not known, a closing tag with no
            opening one shows it, but only in a whole text.
        is_growing: Leave out what more text could change. Both parts then only ever get longer.
    """
    if is_growing:
        text = certain_part(text, MARKERS)
    block = (_OPEN_BLOCK if is_open else _BLOCK).match(text)
    if not block and is_open is None and not is_growing:
        block = _OPEN_BLOCK.match(text) if _closes_unopened(text) else _UNMARKED.match(text)
    thoughts, at, end = [], 0, len(text)
    while block:
        thoughts.append(block[1])
        block = _BLOCK.match(text, at := block.end())
    while header := _HEADER.match(text, at):
        if not re.search("analysis|commentary", header[1]):
            ended = next((mark for mark in _MESSAGE_ENDS if text.rstrip().endswith(mark)), None)
            at, end = header.end(), text.rindex(ended) if ended else end
            break
        message = _MESSAGE.match(text, header.end())
        assert message is not None
        thoughts.append(message[1])
        at = message.end()
    if not at:
        return Split(None, text, 0)
    answer = text[at:end].lstrip()
    reasoning = "\n\n".join(filter(None, map(str.strip, thoughts)))
    return Split(reasoning or None, answer.rstrip(), end - len(answer))


def leaves_open(prompt: str) -> bool:
    """Whether a prompt ends inside a `<think>` block."""
    return prompt.rstrip().endswith(_OPEN)


def skipping_reasoning(prompt: str) -> str:
    """What must follow a prompt for the next words to be the final answer. Most prompts need nothing."""
    if leaves_open(prompt):
        return "\n" * (2 - prompt.count("\n", prompt.rindex(_OPEN))) + f"{_CLOSE}\n\n"
    return "<|channel|>final<|message|>" if prompt.rstrip().endswith("<|start|>assistant") else ""


def _closes_unopened(text: str) -> bool:
    """Whether the first `</think>` ends reasoning, and is not quoted, in code, or a word of a sentence."""
    before, tag, _ = text.partition(_CLOSE)
    is_mentioned = before.count("`") % 2 or _MENTION.match(text, max(len(before) - 1, 0))
    return bool(tag) and _OPEN not in before and not is_mentioned
