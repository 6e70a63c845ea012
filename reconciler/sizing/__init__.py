"""A model's shape, and how many GPUs it needs."""
