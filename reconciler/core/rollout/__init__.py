"""Takes one submission from its file to a promoted workload, or back to nothing."""
