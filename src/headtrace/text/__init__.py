"""Documents, sentences, prompts with named spans, and users' files. No torch."""
