"""Reads the clone that a user works in."""
