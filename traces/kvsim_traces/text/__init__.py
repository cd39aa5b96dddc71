"""The one path for text: an API's body becomes a conversation, which is rendered and tokenized as vLLM does it."""
