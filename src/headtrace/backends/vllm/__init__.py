"""The two classes that users name in vLLM's options. The rest of the plug-in is `headtrace.vllm_plugin`."""
