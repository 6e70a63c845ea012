"""Talking to the API server: requests, informers, server-side apply, the Lease and Events."""
