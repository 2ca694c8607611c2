"""Defaults that the command line must know without importing torch."""

from pathlib import Path

_ADAPTERS = Path(__file__).with_name("encoders") / "weights"

CACHE_TOKENS = 4096
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_CHECKER = "auto"  # the first of these two for English, and the second for other languages
ENGLISH_CHECKER = str(_ADAPTERS / "english.safetensors")
MULTILINGUAL_CHECKER = str(_ADAPTERS / "multilingual.safetensors")
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_SCENES = 160  # calibration's budget
