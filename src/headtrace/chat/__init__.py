"""Find the question and the documents in a chat's messages."""
