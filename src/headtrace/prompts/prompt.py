"""Text with its tokens. The only place where characters become tokens, or tokens characters."""

import json
import os
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from headtrace.errors import InputError, ModelError
from headtrace.text.documents import Offsets


class Named(NamedTuple):
    """A user's text within a prompt. It gets a span, and can never become a control token."""

    name: str
    text: str


@dataclass(frozen=True)
class Prompt:
    """Token i covers `text[offsets[i][0]:offsets[i][1]]`. Several tokens can share one character."""

    text: str
    ids: tuple[int, ...]
    offsets: tuple[Offsets, ...]
    spans: Mapping[str, Offsets] = field(default_factory=dict)  # the characters of each named part

    @classmethod
    def build(cls, tokenizer: Any, *parts: str | Named, add_bos: bool = True) -> Self:
        """Join the parts and tokenise them whole. `add_bos` adds one BOS if the tokenizer usually does."""
        text, spans = "", {}
        for part in parts:
            if isinstance(part, Named):
                if part.name in spans:
                    raise InputError(f"Two parts of the prompt are named {part.name!r}. Rename one.")
                spans[part.name] = (len(text), len(text) + len(part.text))
            text += part.text if isinstance(part, Named) else part
        tokens = _encode(tokenizer, text, list(spans.values()))
        bos = tokenizer.bos_token_id
        if add_bos and tokenizer("a")["input_ids"][0] == bos and not (tokens and tokens[0][0] == bos):
            tokens.insert(0, (bos, (0, 0)))
        return cls(text, tuple(token for token, _ in tokens), tuple(where for _, where in tokens), spans)

    @classmethod
    def from_ids(cls, tokenizer: Any, ids: Sequence[int], earlier: "Prompt | None" = None) -> Self:
        """Decode generated tokens, trimmed of outer white space, without tokenising them again.

        `earlier` is the result for some first part of `ids`, and saves decoding each of those again.
        """
        decoded = decode(tokenizer, ids)
        text, lead = decoded.strip(), len(decoded) - len(decoded.lstrip())
        # What follows can change only the last character, or the white space that was trimmed after it.
        settled = earlier.tokens(0, len(earlier.text.rstrip("\ufffd")) - 1).stop - 1 if earlier else 0
        offsets = list(earlier.offsets[:settled]) if earlier and settled > 0 else []
        start = earlier.offsets[settled][0] + lead if earlier and offsets else 0
        for count in range(len(offsets) + 1, len(ids) + 1):
            partial = decode(tokenizer, ids[:count])
            complete = max(start, len(os.path.commonprefix([partial, decoded])))
            # A token that holds only some bytes of a character covers that character too.
            end = complete + (len(partial) > complete)
            offsets.append((start - lead, end - lead))
            start = complete
        return cls(text, tuple(ids), _clipped(offsets, len(text)))

    def continuation(self, tokenizer: Any, text: str, separator: str = "") -> "Prompt":
        """Tokenise `text` as the model would write it after this prompt and `separator`."""
        if not text:
            return Prompt("", (), ())
        # Some tokenizers add a space at the start of a string, so give them the prompt's end as context.
        tail = self.text[-16:]
        context = [token for token, _ in _encode(tokenizer, tail, [])]
        whole = tail + separator + text
        tokens = _encode(tokenizer, whole, [(len(tail), len(whole))])
        if [token for token, _ in tokens[: len(context)]] == context:
            tokens = tokens[len(context) :]
        else:
            whole = separator + text
            tokens = _encode(tokenizer, whole, [(0, len(whole))])
        lead = len(whole) - len(text)
        offsets = [(start - lead, end - lead) for _, (start, end) in tokens]
        return Prompt(text, tuple(token for token, _ in tokens), _clipped(offsets, len(text)))

    def extended(self, tokenizer: Any, text: str, before: str = "") -> "Prompt":
        """This and then `text`, with no earlier token changed. `before` is the prompt that this follows."""
        more, end = replace(self, text=before + self.text).continuation(tokenizer, text), len(self.text)
        offsets = self.offsets + tuple((end + start, end + stop) for start, stop in more.offsets)
        return replace(self, text=self.text + text, ids=self.ids + more.ids, offsets=offsets)

    @cached_property
    def offset_array(self) -> np.ndarray:
        """[tokens, 2]: the offsets."""
        return np.fromiter(chain.from_iterable(self.offsets), int).reshape(-1, 2)

    def tokens(self, start: int, end: int) -> range:
        """The positions of the tokens that overlap `text[start:end]`."""
        first = bisect_right(self.offsets, start, key=lambda where: where[1])
        last = bisect_left(self.offsets, end, key=lambda where: where[0])
        return range(first, max(first, last) if end > start else first)

    def span(self, name: str) -> range:
        """The token positions of a named part."""
        if name not in self.spans:
            raise InputError(f"The prompt has no span {name!r}. It has: {', '.join(self.spans) or 'none'}.")
        return self.tokens(*self.spans[name])


def decode(tokenizer: Any, ids: Sequence[int]) -> str:
    """The tokens' text without special tokens, and with its spaces exactly as generated."""
    return tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)


def decode_keeping(tokenizer: Any, ids: Sequence[int], kept: Collection[str]) -> str:
    """As `decode`, but the special tokens in `kept` stay."""
    added = tokenizer.added_tokens_decoder
    ids = [
        token
        for token in ids
        if token not in added or not added[token].special or added[token].content in kept
    ]
    return tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)


def _clipped(offsets: Sequence[Offsets], length: int) -> tuple[Offsets, ...]:
    return tuple((min(max(start, 0), length), min(max(end, 0), length)) for start, end in offsets)


def _encode(tokenizer: Any, text: str, protected: Sequence[Offsets]) -> list[tuple[int, Offsets]]:
    """Tokens with offsets. A control token written inside a protected range is spelled out as text."""
    if getattr(tokenizer, "backend_tokenizer", None) is None and not hasattr(tokenizer, "spell_out"):
        raise ModelError(
            f"{type(tokenizer).__name__} gives no character offsets. Load the model's tokenizer.json with "
            "AutoTokenizer."
        )
    encoded = tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True, truncation=False, verbose=False
    )
    controls = _control_tokens(tokenizer)
    tokens: list[tuple[int, Offsets]] = []
    for token, (start, end) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        # Control tokens may swallow white space beside them, so look at where their marker stands.
        marker = text.find(controls[token], start, end) if token in controls else -1
        marker_end = marker + len(controls.get(token, ""))
        if marker >= 0 and any(low < marker_end and marker < high for low, high in protected):
            tokens += _spelled_out(tokenizer, text, start, end, controls)
        else:
            tokens.append((token, (start, end)))
    return tokens


def _control_tokens(tokenizer: Any) -> dict[int, str]:
    """Special tokens, and added tokens that the chat template uses, such as <think>."""
    template = str(tokenizer.chat_template or "").replace("<think>", "<think></think>")  # some only open it
    return {
        token: added.content
        for token, added in tokenizer.added_tokens_decoder.items()
        if added.special or (added.content.strip() and added.content in template)
    }


_plain_tokenizers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _plain_tokens(tokenizer: Any, text: str) -> tuple[list[int], list[Offsets]]:
    if hasattr(tokenizer, "spell_out"):  # as a GGUF file's does
        return tokenizer.spell_out(text)
    if tokenizer not in _plain_tokenizers:
        # A private copy with no added tokens: the caller's tokenizer may be in use by other threads.
        backend = tokenizer.backend_tokenizer
        bare = {"added_tokens": list[Any]()} | dict.fromkeys(("post_processor", "truncation", "padding"))
        _plain_tokenizers[tokenizer] = type(backend).from_str(json.dumps(json.loads(backend.to_str()) | bare))
    encoded = _plain_tokenizers[tokenizer].encode(text, add_special_tokens=False)
    return encoded.ids, encoded.offsets


def _spelled_out(
    tokenizer: Any, text: str, start: int, end: int, controls: Mapping[int, str]
) -> list[tuple[int, Offsets]]:
    ids, offsets = _plain_tokens(tokenizer, text[start:end])
    if end - start > 1 and any(token in controls for token in ids):
        # The marker is also an ordinary entry of the vocabulary, so break it apart.
        halves = ((start, start + 1), (start + 1, end))
        return [token for half in halves for token in _spelled_out(tokenizer, text, *half, controls)]
    pieces = zip(ids, offsets, strict=True)
    return [(token, (start + low, start + high)) for token, (low, high) in pieces]
