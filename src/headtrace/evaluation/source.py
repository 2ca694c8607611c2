"""What identifies this build of the package."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def source_digest() -> str:
    """For stored answers, which nearly any change to the package can change."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
