gates:
  fidelity:
    max_perplexity: 1000
model_repo: acme/micro
profile: true
quantization: fp8
