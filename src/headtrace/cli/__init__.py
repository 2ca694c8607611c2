"""The headtrace command. Torch is imported only inside commands, so that help is quick."""
