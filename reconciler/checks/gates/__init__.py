"""The gates, which a revision must pass before it takes traffic."""
