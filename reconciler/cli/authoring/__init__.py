"""Commands for a work tree, before the merge."""
