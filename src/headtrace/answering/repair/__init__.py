"""Correct or remove the flagged claims of an answer, and check what is left."""
