format: 1
submission_id: base
status: deployed
stage: null
reason: Deployed
message: It passed its gates and takes traffic.
source_commit: 67376d49413784e3e16fba53f4b60c4fc6f7f116
timestamp: '2027-01-15T08:00:06Z'
developer_uid: null
model_name: base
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
  uri: /srv/state/store/demo/80b5bca1a7a74b27a588a2d0
  bytes: 1000
  packer: streaming
  published: null
  publish_error: null
serving:
  name: base-67d0425f43
  url: http://base-67d0425f43
  model: base
  revision: b9769e41133988218f1ce1b9171e9c74b78c8978
  gate_revision: 127ced07f18158f1313a00ff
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
num_battles: 22
num_wins: 12
win_ratio: 0.5455
celo_rating: 1124.96
celo_low: 954.27
celo_high: 1295.65
ranking_group: main
ineligible_reason: null
rating_note: null
timings:
  resolve: 1.0
  pack: 1.0
  deploy: 1.0
  gate: 1.0
