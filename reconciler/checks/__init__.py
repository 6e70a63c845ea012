"""The checks that send requests to a model server: the gates, the safety score, the profiler and the probe."""
