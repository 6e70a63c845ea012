"""The bare mirror of the fleet's repository, and the git processes that work on it."""
