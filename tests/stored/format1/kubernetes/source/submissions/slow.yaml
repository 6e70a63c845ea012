gates:
  stress:
    max_p50_seconds: 0.1
model_repo: acme/base
redeploy: 1
