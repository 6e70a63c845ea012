"""The source branch, which holds what users ask for."""
