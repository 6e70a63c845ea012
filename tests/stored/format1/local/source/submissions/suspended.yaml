model_repo: acme/base
suspend: true
