"""Where a job or workload stands and why, read from its pods' statuses and logs."""
