"""Turns the conditions of a step into the submission's record and controller state."""
