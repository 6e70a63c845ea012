model_repo: acme/gone
state: torndown
