"""Files of rows as users have them: their containers, their cells and their columns."""

from headtrace.logs.raw import RawRow
from headtrace.logs.records import parse_records, read_records, stream_records

__all__ = ["RawRow", "parse_records", "read_records", "stream_records"]
