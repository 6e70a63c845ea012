format: 1
submission_id: chat
status: deployed
stage: null
reason: Deployed
message: It passed its gates and takes traffic.
source_commit: f16588efbda6343a964dd3588d9edd5c757e98e5
timestamp: '2027-01-15T08:00:31Z'
developer_uid: ada
model_name: Chat
model_repo: acme/chat
model_group: acme/chat
revision: ed2a8248d1fc73167ef25700542bb6eb36a782cf
task: generate
quantization: fp8
model_architecture: LlamaForCausalLM
model_num_parameters: 8030261248
model_size: 8B
gpu_counts:
  NVIDIA L40S: 2
generation_params:
  temperature: 0.7
  top_p: 1.0
  min_p: 0.0
  top_k: 40
  presence_penalty: 0.0
  frequency_penalty: 0.0
  stopping_words:
  - '

    '
  - </s>
  max_input_tokens: 1024
  max_output_tokens: 64
  best_of: 4
formatter:
  memory_template: '{bot_name}''s Persona: {memory}

    ####

    '
  prompt_template: '{prompt}

    <START>

    '
  bot_template: '{bot_name}: {message}

    '
  user_template: '{user_name}: {message}

    '
  response_template: '{bot_name} says:'
  truncate_by_message: true
reward_model: judge
artifact:
  key: baea6fda7996cfafbe3e7485
  uri: s3://models/fleets/demo/baea6fda7996cfafbe3e7485
  bytes: 1000
  packer: streaming
  published: ours/chat-FP8
  publish_error: null
serving:
  name: chat-7c9c23eacc
  url: http://chat-c3ad8ed3.models.svc.cluster.local
  model: chat
  revision: ed2a8248d1fc73167ef25700542bb6eb36a782cf
  gate_revision: 1c59a6119d975e7168a2d1f4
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
  perplexity: 12.4
  tokens: 2048
  baseline_perplexity: 12.1
  ratio: 1.0248
  note: null
family_friendly_score: 0.9
family_friendly_standard_error: 0.03
safety_error: null
latencies:
- batch_size: 1
  throughput: 0.5
  latency_mean: 2.0
  latency_p50: 1.9
  latency_p90: 2.4
  time_to_first_token: 0.08
  tokens_per_second: 32.0
- batch_size: 5
  throughput: 2.0
  latency_mean: 2.5
  latency_p50: 2.4
  latency_p90: 3.1
  time_to_first_token: 0.12
  tokens_per_second: 128.0
best_throughput: 2.0
profile_error: null
arena_revision: 72795d363e0881d0c658eea5
num_battles: 22
num_wins: 17
win_ratio: 0.7727
celo_rating: 1243.25
celo_low: 1051.26
celo_high: 1435.24
ranking_group: main
ineligible_reason: null
rating_note: null
timings:
  resolve: 1.0
  pack: 1.0
  deploy: 1.0
  gate: 1.0
