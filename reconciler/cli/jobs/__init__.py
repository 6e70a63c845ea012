"""Commands that the loop runs as jobs, and that also work by hand."""
