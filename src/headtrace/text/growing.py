"""Which parts of an answer that is still being written can no longer change."""

from collections.abc import Sequence

from headtrace.text.claims import find_statements


def closed_end(text: str) -> int:
    """The end of the last sentence that more text cannot reopen, as it can a quotation or a list's "1."."""
    for statement in reversed(find_statements(text)[:-1]):
        end, line = statement.end, text[: statement.end].rpartition("\n\n")[2]
        # A header is known only by the rule beneath it, and was read as prose until then.
        may_be_header = "|" in text[text.rfind("\n", 0, end) + 1 :] and text.count("\n", end) < 2
        is_open = any(line.count(a) > line.count(b) for a, b in ("()", "[]", "“”")) or line.count('"') % 2
        if statement.kind != "prose" or not (
            is_open or may_be_header or not any(map(str.isalpha, statement.text))
        ):
            return end
    return 0


def certain_part(text: str, stops: Sequence[str]) -> str:
    """Without half a character, white space, or what may turn out to begin a stop string."""
    text = text.rstrip("\ufffd")
    begun = [size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size])]
    return text[: len(text) - max(begun, default=0)].rstrip().rstrip("\ufffd")
