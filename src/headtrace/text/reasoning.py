"""Tell a model's reasoning from the final answer that follows it, in a whole text or a growing one."""

import re
from typing import NamedTuple

from headtrace.text.growing import certain_part

_OPEN, _CLOSE = "<think>", "</think>"
_THOUGHT = "<thought>", "</thought>"  # Gemini's
_MESSAGE_ENDS = ("<|end|>", "<|return|>", "<|call|>")  # of harmony, the format of gpt-oss
MARKERS = (_OPEN, _CLOSE, *_THOUGHT, "<|start|>", "<|channel|>", "<|message|>", *_MESSAGE_ENDS)

_BLOCK = re.compile(r"\s*<(think|thought)>(?P<said>.*?)(?:</\1>|\Z)", re.DOTALL)
_OPEN_BLOCK = re.compile(r"\s*(?:<think>)?(?P<said>.*?)(?:</think>|\Z)", re.DOTALL)
_HEADER = re.compile(r"\s*<\|(?:start|channel)\|>(?!\s)(.*?)(?:<\|message\|>|\Z)", re.DOTALL)
_MESSAGE = re.compile(r"(.*?)(?:<\|(?:end|return|call)\|>|(?=<\|(?:start|channel)\|>)|\Z)", re.DOTALL)


class Split(NamedTuple):
    """`answer` stands in the text from `start` on. A text with no markers is all answer."""

    reasoning: str | None
    answer: str
    start: int


def final_answer(text: str, is_growing: bool = False) -> Split:
    """For a text that a user will see. Only reasoning that is both opened and closed is set aside.

    A front end shows any other as the answer, so it must be judged as that.
    """
    reasoning, answer, start = split_reasoning(text, is_growing=is_growing)
    if start and not answer and not is_growing and not _is_closed(text):
        return Split(None, text, 0)
    return Split(reasoning, answer, start)


def split_reasoning(text: str, *, is_open: bool = False, is_growing: bool = False) -> Split:
    """Reasoning counts only before the answer, so a later marker is the answer's own text.

    Args:
        is_open: Whether the prompt ended inside `<think>`.
        is_growing: Leave out what more text could change. Both parts then only ever get longer.
    """
    if is_growing:
        text = certain_part(text, MARKERS)
    block = (_OPEN_BLOCK if is_open else _BLOCK).match(text)
    thoughts, at, end = [], 0, len(text)
    while block:
        thoughts.append(block["said"])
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


def _is_closed(reasoning: str) -> bool:
    return reasoning.rstrip().endswith((_CLOSE, _THOUGHT[1], *_MESSAGE_ENDS))
