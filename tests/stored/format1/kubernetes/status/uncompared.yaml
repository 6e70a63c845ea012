format: 1
submission_id: uncompared
status: deployed
stage: null
reason: Deployed
message: It passed its gates and takes traffic.
source_commit: c6ce4b9b91a5a8f3f91675045659e65471a702fe
timestamp: '2027-01-15T08:00:27Z'
developer_uid: null
model_name: uncompared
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
  name: uncompared-4eafd83f1d
  url: http://uncompared-8addc5e3.models.svc.cluster.local
  model: uncompared
  revision: b9769e41133988218f1ce1b9171e9c74b78c8978
  gate_revision: 4a69771fc9170b2dc7a24b39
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
  note: The baseline is not deployed.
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
  deploy: 1.0
  gate: 1.0
