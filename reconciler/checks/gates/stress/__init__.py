"""The stress gate."""
