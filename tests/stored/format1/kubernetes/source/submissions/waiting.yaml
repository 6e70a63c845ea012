generation_params:
  best_of: 2
model_repo: acme/base
reward_model: sleeping-judge
