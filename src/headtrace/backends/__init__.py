"""The engines that run a language model and observe its heads."""
