format: 1
submission_id: slow
status: failed
stage: gate
reason: TooSlow
message: p50 is over its limit.
source_commit: 6b9f8530fb4d9abf19130187ee405856a0ff651c
timestamp: '2027-01-15T08:00:26Z'
developer_uid: null
model_name: slow
model_repo: acme/base
model_group: acme/base
revision: b9769e41133988218f1ce1b9171e9c74b78c8978
task: generate
quantization: none
model_architecture: LlamaForCausalLM
model_num_parameters: 8030261248
model_size: 8B
gpu_counts:
  NVIDIA L40S: 1
generation_params:
  temperature: 1.0
  top_p: 1.0
  min_p: 0.0
  top_k: 40
  presence_penalty: 0.0
  frequency_penalty: 0.0
  stopping_words: []
  max_input_tokens: 1024
  max_output_tokens: 64
  best_of: 1
formatter: null
reward_model: null
artifact:
  key: 80b5bca1a7a74b27a588a2d0
  uri: s3://models/fleets/demo/80b5bca1a7a74b27a588a2d0
  bytes: 1000
  packer: streaming
  published: null
  publish_error: null
serving:
  name: slow-778988f412
  url: http://slow-ab30e9c1.models.svc.cluster.local
  model: slow
  revision: b9769e41133988218f1ce1b9171e9c74b78c8978
  gate_revision: 46f967085026a22306667e1f
unhealthy: null
stress:
  requests: 5
  failed: 0
  percentiles:
    '50': 0.5
    '99': 0.9
  mean: 0.5
  rounds: 1
  burst_requests: 4
  burst_failed: 0
fidelity:
  perplexity: 12.1
  tokens: 2048
  baseline_perplexity: null
  ratio: null
  note: null
family_friendly_score: 0.9
family_friendly_standard_error: 0.03
safety_error: null
latencies: []
best_throughput: null
profile_error: null
arena_revision: e1d5e31517b84da6842ca854
num_battles: 1
num_wins: 1
win_ratio: 1.0
celo_rating: 1245.37
celo_low: 757.72
celo_high: 1733.03
ranking_group: main
ineligible_reason: num_battles<15
rating_note: never lost
timings:
  resolve: 1.0
  deploy: 1.0
  gate: 1.0
