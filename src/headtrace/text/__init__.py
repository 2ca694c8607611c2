"""Documents, sentences, claims, phrases and words, with their offsets. No torch."""
