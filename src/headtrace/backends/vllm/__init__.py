"""A plug-in that observes heads inside vLLM. Only `worker`, `connector` and `endpoint` import vLLM itself."""
