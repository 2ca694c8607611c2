"""The log-probabilities of an answer's tokens, in OpenAI's format."""

import re
from typing import Any

from headtrace.decoding import Chosen
from headtrace.prompts.prompt import decode, decode_keeping
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.reasoning import MARKERS

# Byte-level tokenizers write a printable byte as itself, and the others as the characters from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE}
_BYTES |= {chr(256 + at): byte for at, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}
_LEAST = -9999.0  # as OpenAI writes an impossible token's, since JSON has no infinity


class Logprobs:
    """Hands out the tokens of one answer in step with its text. Those of reasoning are left out."""

    def __init__(self, prompt_format: PromptFormat) -> None:
        self.chosen: list[Chosen] = []  # the generator adds to it
        self._format, self._tokenizer = prompt_format, prompt_format.tokenizer
        self._next = 0  # the first token that has not been looked at
        self._start: int | None = None  # of the answer, in all that was generated

    def up_to(self, end: int) -> list[dict[str, Any]]:
        """The tokens that begin in the answer's first `end` characters, and were not handed out yet."""
        ids, entries = [chosen.token for chosen in self.chosen], list[dict[str, Any]]()
        if not (ids and end):
            return entries
        if self._start is None:
            split = self._format.split(ids)
            self._start = split.start + len(split.answer) - len(split.answer.lstrip())
        while self._next < len(ids):
            before, after = (self._text(ids[:count]) for count in (self._next, self._next + 1))
            token, log_prob, likeliest = self.chosen[self._next]
            entry = self._entry(token, log_prob)
            ends_character = any(byte >> 6 == 0b10 for byte in entry["bytes"][:1])  # that another began
            if len(before) - ends_character >= self._start + end:
                break
            if len(after) > self._start:
                entries.append(entry | {"top_logprobs": [self._entry(*pair) for pair in likeliest]})
            self._next += 1
        return entries

    def _text(self, ids: list[int]) -> str:
        return decode_keeping(self._tokenizer, ids, MARKERS)

    def _entry(self, token: int, log_prob: float) -> dict[str, Any]:
        # Some tokenizers drop a first token's space, so the token is decoded after another.
        lead = self._tokenizer.encode("a", add_special_tokens=False)
        piece = self._tokenizer.convert_ids_to_tokens(token) or ""
        text = decode(self._tokenizer, [*lead, token]).removeprefix(decode(self._tokenizer, lead)) or piece
        encoded = list(text.encode())
        if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", piece):
            encoded = [int(byte[1], 16)]
        elif "\ufffd" in text and set(piece) <= _BYTES.keys():
            encoded = [_BYTES[character] for character in piece]
        return {"token": text, "logprob": max(log_prob, _LEAST), "bytes": encoded}
