"""What a revision must pass before it takes traffic."""
