format: 1
submission_id: unmeasured
status: deployed
stage: null
reason: Deployed
message: It passed its gates and takes traffic.
source_commit: d1bf03a0da833da4561330a2eeb0515f20fb4a3c
timestamp: '2027-01-15T08:00:18Z'
developer_uid: null
model_name: unmeasured
model_repo: acme/unmeasured
model_group: acme/unmeasured
revision: 0e2d75fe5836089e57942e319a689f8487c3fb68
task: generate
quantization: int8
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
  key: d1d98bcfe799a759c8e33ed1
  uri: s3://models/fleets/demo/d1d98bcfe799a759c8e33ed1
  bytes: 1000
  packer: streaming
  published: null
  publish_error: 'PushRefused: The token may not write.'
serving:
  name: unmeasured-6778107fae
  url: http://unmeasured-8b7272a7.models.svc.cluster.local
  model: unmeasured
  revision: 0e2d75fe5836089e57942e319a689f8487c3fb68
  gate_revision: a076695c3a1d523942e5ad80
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
family_friendly_score: null
family_friendly_standard_error: null
safety_error: 'JobDied: The job was killed.'
latencies: []
best_throughput: null
profile_error: 'JobDied: The job was killed.'
arena_revision: fb69f76d9794460b751a9ec4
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
