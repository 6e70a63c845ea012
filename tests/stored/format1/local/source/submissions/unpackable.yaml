model_repo: acme/unpackable
