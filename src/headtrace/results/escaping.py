"""Make other people's text safe to show."""

import re

_UNSAFE = re.compile(
    "["
    r"\x00-\x08\x0b-\x1f\x7f-\x9f"  # controls, but for tab and newline
    r"\u2028\u2029"  # line and paragraph separators
    r"\u202a-\u202e\u2066-\u2069"  # bidi embeddings, overrides and isolates, which reorder what follows
    r"\ud800-\udfff"  # lone surrogates, which no encoding can write
    "]"
)


def printable(text: str) -> str:
    r"""Return `text` with whatever could steer a terminal written out, as in `\x1b` or `\u202e`.

    Tabs and newlines stay, and CRLF becomes a newline. `[red]` and `:smile:` stay too, so give rich
    `Text(printable(text))`: it reads a bare string as markup.
    """
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def is_web_address(url: str) -> bool:
    """Whether it may be a link. Any other kind of address could run a script, or open a local file."""
    return bool(re.match(r"https?://[^\s/]", url, re.IGNORECASE | re.ASCII))
