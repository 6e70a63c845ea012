model_repo: acme/typo
quantisation: fp8
