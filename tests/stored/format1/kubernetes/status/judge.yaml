format: 1
submission_id: judge
status: deployed
stage: null
reason: Deployed
message: It passed its gates and takes traffic.
source_commit: 197bd171694d9cb7d66a022aafdfd65753a88b28
timestamp: '2027-01-15T08:00:10Z'
developer_uid: null
model_name: judge
model_repo: acme/judge
model_group: acme/judge
revision: 199d56d585701143ad6fd6ed09aafd81ae85784f
task: classify
quantization: none
model_architecture: LlamaForSequenceClassification
model_num_parameters: 7505000000
model_size: 7.5B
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
  max_input_tokens: 512
  max_output_tokens: 64
  best_of: 1
formatter: null
reward_model: null
artifact:
  key: 1aad59770f10f03bf2adacbb
  uri: s3://models/fleets/demo/1aad59770f10f03bf2adacbb
  bytes: 1000
  packer: streaming
  published: null
  publish_error: null
serving:
  name: judge-297e1eb623
  url: http://judge-9cfb8f0c.models.svc.cluster.local
  model: judge
  revision: 199d56d585701143ad6fd6ed09aafd81ae85784f
  gate_revision: 796474fede982de6a89d951b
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
fidelity: null
family_friendly_score: null
family_friendly_standard_error: null
safety_error: null
latencies: []
best_throughput: null
profile_error: null
arena_revision: 938f58faefd3491af11b182c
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
