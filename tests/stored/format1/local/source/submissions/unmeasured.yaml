model_repo: acme/unmeasured
profile: true
quantization: int8
