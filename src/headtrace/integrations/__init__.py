"""Adapters for LangChain, LlamaIndex and Haystack. Each is its own module, with its own extra."""

from headtrace.integrations.remote import RemoteTracer

__all__ = ["RemoteTracer"]
