"""A question and its documents as the tokens that a model reads. No torch."""
