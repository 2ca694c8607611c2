"""llama.cpp's own tokenizer and the file's chat template, in the shape that `headtrace.text` expects."""

import ctypes
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from headtrace.backends.llamacpp.file import GgufFile
from headtrace.backends.llamacpp.library import llama
from headtrace.errors import ModelError
from headtrace.text.documents import Offsets

_SPECIAL, _USER_DEFINED = 1 | 8, 16  # llama_token_attr: unknown or control; added by the model's makers


class _Added(NamedTuple):
    content: str
    special: bool


class GgufTokenizer:
    """Has as much of a transformers tokenizer's interface as headtrace uses."""

    def __init__(self, name: str, file: GgufFile, handle: Any, owner: object) -> None:
        """`owner` is the model that frees the handle."""
        self._name, self._owner, self._vocabulary = name, owner, llama().llama_model_get_vocab(handle)
        self._pieces: dict[int, bytes] = {}
        self._marks_spaces = file.setting("tokenizer.ggml.model") == "llama"  # as SentencePiece does
        self.chat_template: str | None = file.setting("tokenizer.chat_template")
        self.size: int = llama().llama_vocab_n_tokens(self._vocabulary)
        self.bos_token_id: int = llama().llama_vocab_bos(self._vocabulary)
        self.eos_token_id: int = llama().llama_vocab_eos(self._vocabulary)
        self.added_tokens_decoder = {
            token: _Added(self.convert_ids_to_tokens(token), bool(kind & _SPECIAL))
            for token in range(self.size)
            if (kind := llama().llama_vocab_get_attr(self._vocabulary, token)) & (_SPECIAL | _USER_DEFINED)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._owner, "tokenizer")  # a cluster's workers hold the model already

    def __call__(self, text: str, add_special_tokens: bool = True, **options: Any) -> dict[str, Any]:
        ids = self.encode(text, add_special_tokens)
        offsets = self._offsets(text, ids) if options.get("return_offsets_mapping") else None
        return {"input_ids": ids, "offset_mapping": offsets}

    def encode(self, text: str, add_special_tokens: bool = True, reads_markers: bool = True) -> list[int]:
        content = text.encode()
        # No token is shorter than a byte, but a marked space has three, and one may follow each marker.
        ids = (ctypes.c_int32 * (3 * len(content) + 8))()
        count = llama().llama_tokenize(
            self._vocabulary, content, len(content), ids, len(ids), add_special_tokens, reads_markers
        )
        if count < 0:
            raise ModelError(f"llama.cpp cannot tokenise a text of {len(text):,} characters. Give less.")
        return ids[:count]

    def spell_out(self, text: str) -> tuple[list[int], list[Offsets]]:
        """Tokens and offsets, with the markers of special tokens read as plain text."""
        return (ids := self.encode(text, False, reads_markers=False)), self._offsets(text, ids)

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = False, **_: Any) -> str:
        added = self.added_tokens_decoder if skip_special_tokens else {}
        kept = (token for token in ids if not (token in added and added[token].special))
        return b"".join(map(self._piece, kept)).decode(errors="replace")

    def convert_ids_to_tokens(self, token: int) -> str:
        return llama().llama_vocab_get_text(self._vocabulary, token).decode(errors="replace")

    def ends_turn(self, token: int) -> bool:
        return llama().llama_vocab_is_eog(self._vocabulary, token)

    def apply_chat_template(self, messages: Sequence[Mapping[str, str]], **options: Any) -> str:
        ends = {"bos_token": self.bos_token_id, "eos_token": self.eos_token_id}
        markers = {name: self.convert_ids_to_tokens(token) for name, token in ends.items() if token >= 0}
        return self._template.render(messages=messages, tools=None, documents=None, **markers, **options)

    @cached_property
    def _template(self) -> Template:
        """With the settings and the helpers that templates are written for."""

        def refuse(message: str) -> NoReturn:
            raise TemplateError(message)

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **how: json.dumps(value, **{"ensure_ascii": False, **how})
        jinja.globals |= {"raise_exception": refuse, "strftime_now": lambda how: datetime.now().strftime(how)}
        # These tags only mark the assistant's text for training.
        opened = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", self.chat_template or "")
        return jinja.from_string(re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", opened))

    def _piece(self, token: int) -> bytes:
        if token not in self._pieces:
            buffer = ctypes.create_string_buffer(len(self.convert_ids_to_tokens(token).encode()) + 16)
            size = llama().llama_token_to_piece(self._vocabulary, token, buffer, len(buffer), 0, True)
            self._pieces[token] = buffer.raw[: max(size, 0)]
        return self._pieces[token]

    def _offsets(self, text: str, ids: Sequence[int]) -> list[Offsets]:
        """llama.cpp gives none, so each token's bytes are found again in the text."""
        content = (text.replace("▁", " ") if self._marks_spaces else text).encode()
        # For each byte, how many characters begin before it.
        begun = [0, *np.cumsum(np.frombuffer(content, np.uint8) >> 6 != 0b10).tolist()]
        offsets, end = list[Offsets](), 0
        for piece in map(self._piece, ids):
            if self._marks_spaces and not content.startswith(piece, end):
                piece = piece.removeprefix(b" ")  # which the tokenizer has put before the text
            # A tokenizer skips bytes that it has no token for, and some markers swallow white space.
            if (start := content.find(piece, end)) < 0:
                raise ModelError(
                    f"The tokenizer of {self._name} rewrites the text near "
                    f"{text[begun[end] :][:20]!r}, so its tokens cannot be placed. Use another model."
                )
            end = start + len(piece)
            offsets.append((begun[start + 1] - 1 if piece else begun[end], begun[end]))
        return offsets
