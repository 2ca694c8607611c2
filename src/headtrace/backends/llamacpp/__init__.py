"""A GGUF file on llama.cpp in this process, as both generator and observer. Nothing here needs torch."""
