"""The manifests of jobs, workloads and addresses, made with no cluster at hand."""
