"""Commands that show records, history, logs and artifacts."""
