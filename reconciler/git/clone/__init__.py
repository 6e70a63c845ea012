"""The clone that a person works in."""
