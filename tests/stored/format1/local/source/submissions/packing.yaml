model_repo: acme/packing
