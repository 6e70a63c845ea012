model_repo: acme/judge
state: inactive
task: classify
