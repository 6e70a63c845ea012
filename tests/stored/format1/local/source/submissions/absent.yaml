model_repo: acme/absent
