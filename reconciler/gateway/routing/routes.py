"""The route to each submission's server, which the gateway gets from the backend's addresses."""

from reconciler.backends.addresses import Route

__all__ = ["Route"]
