"""A plug-in that observes heads inside vLLM. The classes that vLLM's options name are in `backends.vllm`."""
