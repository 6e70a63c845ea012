model_repo: acme/judge
task: classify
