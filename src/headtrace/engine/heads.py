"""Names for attention heads. They are defined beneath the engine, for the backends that need no torch."""

from headtrace.heads import Head, HeadsLike, as_heads

__all__ = ["Head", "HeadsLike", "as_heads"]
