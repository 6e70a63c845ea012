"""Scale to zero: a workload whose owners all have `replicas: 0` is deleted while idle, and started when wanted."""
