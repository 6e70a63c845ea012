model_repo: acme/base
