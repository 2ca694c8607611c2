"""The routes that this server's own model answers, in OpenAI's and Cohere's formats."""
