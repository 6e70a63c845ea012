"""Commands that run the loop, or look after what it needs."""
