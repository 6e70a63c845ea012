"""Commands that serve the models to clients, or talk to them."""
