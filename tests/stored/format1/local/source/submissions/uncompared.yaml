gates:
  fidelity:
    baseline: inactive
model_repo: acme/base
