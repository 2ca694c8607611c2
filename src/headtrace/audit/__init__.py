"""Trace many logged answers, resumably, and sum up what they show."""

from headtrace.audit.record import AuditRecord
from headtrace.audit.storage import read_audit

__all__ = ["AuditRecord", "read_audit"]
