"""Turn a file's bytes into text."""

import logging
import re
from functools import lru_cache

import webencodings
from charset_normalizer import CharsetMatch, from_bytes
from charset_normalizer.utils import any_specified_encoding

from headtrace.errors import InputError

# Given every encoding to choose from, the library reads short Western text as Central European.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_LABEL = re.compile(
    rb"""(?is)<!--.*?(?:-->|\Z)|<(?:meta|\?xml)\s[^<>]*?(?:charset|encoding)\s*=\s*["']?\s*([\w:.-]+)"""
)
_LABEL_BYTES = 2**16
# The HTML standard reads these as another encoding. An empty name leaves it to the content.
_READ_AS = {"gbk": "gb18030", "x-user-defined": "windows-1252"}
_READ_AS |= dict.fromkeys(["utf-8", "utf-16le", "utf-16be", "replacement"], "")
_log = logging.getLogger("headtrace")


def is_utf8(content: bytes) -> bool:
    """Zero bytes are valid UTF-8, but they mean UTF-16 or a binary file."""
    return b"\0" not in content and content.decode(errors="ignore").encode() == content


def decoded(content: bytes, name: object) -> CharsetMatch:
    """Its `str` is the text, with line ends kept and any BOM dropped. A guess is logged."""
    match, warnings = _guessed(content, name)
    for warning in warnings:
        _note_once(warning)
    return match


def plain_text_of(content: bytes, name: object) -> tuple[str, list[str]]:
    """The same text, and what its reader should be told of it."""
    match, warnings = _guessed(content, name)
    return str(match), warnings


def markup_of(content: bytes, name: object) -> tuple[str, list[str]]:
    """As `plain_text_of`, but a page's label counts as it does in a browser: Latin-1 means Windows-1252."""
    labels = (match[1].decode() for match in _LABEL.finditer(content, 0, _LABEL_BYTES) if match[1])
    label = next((encoding.name for encoding in map(webencodings.lookup, labels) if encoding), "")
    label = _READ_AS.get(label, label)
    # A page that is saved again as UTF-8 keeps its old label.
    if not label or (is_utf8(content) and not content.isascii()):
        return plain_text_of(content, name)
    text, _ = webencodings.decode(content, label)
    return text, [f"{name} has bytes that are not {label}, which it declares."] * ("\ufffd" in text)


def _guessed(content: bytes, name: object) -> tuple[CharsetMatch, list[str]]:
    # It also takes about one short UTF-8 text in a hundred for something else, if it is allowed to.
    allowed = ["utf_8"] if is_utf8(content) else [*_ENCODINGS, any_specified_encoding(content) or "utf_8"]
    if b"\0" in content:  # without a BOM or zero bytes, it would read short Western text as UTF-16 Chinese
        allowed += ["utf_16_le", "utf_16_be"]
    allowed = [encoding for encoding in allowed if encoding != "latin_1"]  # whose users mean Windows-1252
    match = from_bytes(content, cp_isolation=allowed, threshold=0.3).best()
    if match is None or "\0" in str(match) or content.startswith(b"%PDF"):
        raise InputError(f"{name} is not a text file, or its encoding is unclear. Save it as UTF-8 text.")
    is_guess = not match.encoding.startswith("utf")
    return match, [f"{name} is read as {match.encoding}. If it is not, save it as UTF-8."] * is_guess


@lru_cache(maxsize=1)  # a file may be read several times in a row
def _note_once(warning: str) -> None:
    _log.warning("%s", warning)
