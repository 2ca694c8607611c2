"""Defaults that the command line must know without importing torch."""

CACHE_TOKENS = 4096
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_SCENES = 160  # calibration's budget
