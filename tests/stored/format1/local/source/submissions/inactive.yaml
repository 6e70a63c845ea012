model_repo: acme/inactive
state: inactive
