"""What the reconciler writes and must read again, by format version."""
