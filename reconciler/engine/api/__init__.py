"""The engine's HTTP routes, in vLLM's shapes."""
