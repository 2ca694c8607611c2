"""Adapters for frameworks, test tools and gateways. Each is its own module, and most have their own extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headtrace.integrations.remote import RemoteTracer

__all__ = ["RemoteTracer"]


def __getattr__(name: str) -> Any:
    # Imported on first use, since every pytest run loads this package for its plug-in.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.remote").RemoteTracer
