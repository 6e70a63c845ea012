gates:
  safety:
    min_score: 0.95
model_repo: acme/base
