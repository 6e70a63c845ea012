backend: kubernetes
defaults:
  gates:
    fidelity:
      max_perplexity: null
    stress:
      concurrency: 2
      requests: 3
  generation_params:
    max_input_tokens: 256
    max_output_tokens: 4
kubernetes:
  gpus:
  - NVIDIA L40S
  namespace: t00905e
  secrets:
    s3: s3
loop:
  drain_seconds: 0
  retries: 0
models:
  folders:
  - /srv/models
  publish_to: ours
name: demo
profiler:
  max_batch_size: 1
  samples: 3
safety:
  samples: 4
  scorer: judge
store:
  url: s3://models/fleets
