"""Tracer: answers with verdicts and citations."""
