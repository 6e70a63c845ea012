"""Commands for ratings and votes."""
