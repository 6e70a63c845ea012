format: 1
submission_id: unhealthy
status: failed
stage: deploy
reason: Unhealthy
message: '2 requests in a row failed: HTTP 500. It has not recovered. Read its log, mend the cause and raise redeploy.'
source_commit: 444bd017cd1224e823acd028ab1b2e692a60f4db
timestamp: '2027-01-15T09:00:49Z'
developer_uid: null
model_name: unhealthy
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
  name: unhealthy-1161420e04
  url: http://unhealthy-67dfaac1.models.svc.cluster.local
  model: unhealthy
  revision: b9769e41133988218f1ce1b9171e9c74b78c8978
  gate_revision: 6a2d98c2bbf36d56729d0e60
unhealthy: '2 requests in a row failed: HTTP 500.'
stress: null
fidelity: null
family_friendly_score: 0.9
family_friendly_standard_error: 0.03
safety_error: null
latencies: []
best_throughput: null
profile_error: null
arena_revision: e1d5e31517b84da6842ca854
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
  pack: 1.0
  deploy: 1.0
  gate: 1.0
