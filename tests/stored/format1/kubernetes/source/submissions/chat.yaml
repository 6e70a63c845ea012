developer_uid: ada
formatter:
  response_template: '{bot_name} says:'
  truncate_by_message: true
gates:
  fidelity:
    baseline: base
  safety:
    min_score: 0.8
  stress:
    max_p50_seconds: 2
    max_p99_seconds: 5
generation_params:
  best_of: 4
  stopping_words:
  - '

    '
  - </s>
  temperature: 0.7
model_name: Chat
model_repo: acme/chat
profile: true
quantization: fp8
revision: v2
reward_formatter:
  memory_template: ''
reward_model: judge
serving:
  args:
    dtype: bfloat16
    enforce-eager: true
    gpu-memory-utilization: 0.8
    seed: 1
  gpu: NVIDIA L40S
  gpu_count: 2
  max_replicas: 3
