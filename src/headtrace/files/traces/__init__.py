"""Logs in which one answer has several rows: the traces of observability tools, and OpenAI's batches."""

from headtrace.files.traces.batches import log_files
from headtrace.files.traces.joining import joined_records

__all__ = ["joined_records", "log_files"]
