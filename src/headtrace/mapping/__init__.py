"""Find a model's heads and fit its probes: model in, Profile out."""
