"""Workloads that several submissions run on: which those are, how large, and with what replica bounds."""
