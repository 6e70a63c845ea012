"""Which server answers for each model name, and the requests to it."""
