format: 1
submission_id: crashing
status: failed
stage: deploy
reason: ServerDied
message: The server ended with exit status 1.
source_commit: da398e58763c024099d8bac50bd0980cfc4d56b8
timestamp: '2027-01-15T08:00:26Z'
developer_uid: null
model_name: crashing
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
serving: null
unhealthy: null
stress: null
fidelity: null
family_friendly_score: null
family_friendly_standard_error: null
safety_error: null
latencies: []
best_throughput: null
profile_error: null
arena_revision: null
num_battles: null
num_wins: null
win_ratio: null
celo_rating: null
celo_low: null
celo_high: null
ranking_group: null
ineligible_reason: null
rating_note: null
timings:
  resolve: 1.0
