"""Defaults that the command line must know without importing torch."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_SCENES = 160  # calibration's budget
