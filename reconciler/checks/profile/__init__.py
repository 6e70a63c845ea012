"""The profiler: throughput and latency at growing batch sizes."""
