format: 1
submission_id: judge
status: deployed
stage: null
reason: Deployed
message: It passed its gates and takes traffic.
source_commit: 7e0523e9b892d15f6086ae03667adba0cbb23b94
timestamp: '2026-12-26T12:05:02Z'
developer_uid: null
model_name: judge
model_repo: acme/judge
model_group: acme/judge
revision: d8c1d9ab054a7046cb5c8f708a6580d078d041183ec03ceb02930c9567667ca9
task: classify
quantization: none
model_architecture: LlamaForSequenceClassification
model_num_parameters: 2744
model_size: 2.7K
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
  max_output_tokens: 4
  best_of: 1
formatter: null
reward_model: null
artifact:
  key: ec8f508cf993cd7ff454ef9c
  uri: s3://models/fleets/demo/ec8f508cf993cd7ff454ef9c
  bytes: 13274
  packer: streaming
  published: null
  publish_error: null
serving:
  name: judge-5f71b0d79c
  url: http://judge-9cfb8f0c.t00905e.svc.cluster.local
  model: judge
  revision: d8c1d9ab054a7046cb5c8f708a6580d078d041183ec03ceb02930c9567667ca9
  gate_revision: 6fa0d3459219db5df3667bd2
unhealthy: null
stress:
  requests: 3
  failed: 0
  percentiles:
    '5': 0.04604995210006564
    '10': 0.04851182720003635
    '20': 0.05343557739997777
    '30': 0.0583593275999192
    '40': 0.06328307779986062
    '50': 0.06820682799980204
    '60': 0.07274548739978855
    '70': 0.07728414679977505
    '80': 0.08182280619976154
    '90': 0.08636146559974804
    '95': 0.0886307952997413
    '99': 0.0904462590597359
  mean: 0.06756500999987718
  rounds: 1
  burst_requests: 2
  burst_failed: 0
fidelity: null
family_friendly_score: null
family_friendly_standard_error: null
safety_error: null
latencies: []
best_throughput: null
profile_error: null
arena_revision: ffb0516161c653aa4777466b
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
  resolve: 0.0
  pack: 3.4
  deploy: 45.0
  gate: 0.6
