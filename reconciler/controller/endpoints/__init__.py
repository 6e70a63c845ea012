"""The HTTP endpoints of `run --listen`."""
