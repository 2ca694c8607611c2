"""Names for attention heads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from headtrace.errors import InputError


@dataclass(frozen=True, order=True)
class Head:
    """One query head, by its true layer number. Reads and prints as `L10H7`."""

    layer: int
    index: int

    def __repr__(self) -> str:
        return f"L{self.layer}H{self.index}"

    @classmethod
    def parse(cls, name: str) -> "Head":
        """Read a name such as "L10H7", in any case."""
        match = re.fullmatch(r"L(\d+)H(\d+)", str(name).strip(), re.IGNORECASE)
        if match is None:
            raise InputError(f"{name!r} does not name a head. Write the layer and the head, as in L10H7.")
        return cls(int(match[1]), int(match[2]))


HeadsLike = Head | str | Iterable[Head | str]


def as_heads(heads: HeadsLike) -> tuple[Head, ...]:
    """Read a head, several heads, or a string such as "L10H7,L11H10", keeping their order."""
    if isinstance(heads, Head):
        return (heads,)
    names = heads.split(",") if isinstance(heads, str) else heads
    parsed = tuple(name if isinstance(name, Head) else Head.parse(name) for name in names)
    if len(set(parsed)) < len(parsed):
        repeated = next(head for head in parsed if parsed.count(head) > 1)
        raise InputError(f"Head {repeated} is named twice. Name each head once.")
    return parsed
