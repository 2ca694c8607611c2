"""Logs in which one answer has several rows: the traces of observability tools, and OpenAI's batches."""

from headtrace.logs.traces.batches import log_files
from headtrace.logs.traces.joining import joined_records

__all__ = ["joined_records", "log_files"]
