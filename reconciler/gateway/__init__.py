"""One OpenAI-compatible API that serves each submission with its own formatter and sampling parameters."""
