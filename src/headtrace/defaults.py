"""Defaults that the command line must know without importing torch."""

CACHE_TOKENS = 4096
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_CHECKER = "auto"  # the first of these two for English, and the second for other languages
ENGLISH_CHECKER = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
MULTILINGUAL_CHECKER = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_SCENES = 160  # calibration's budget
