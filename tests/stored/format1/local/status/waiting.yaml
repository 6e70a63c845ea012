format: 1
submission_id: waiting
status: pending
stage: deploy
reason: WaitingForRewardModel
message: Waiting until its reward model, sleeping-judge, is deployed.
source_commit: 96443e4686cf9ddff0003270eb62563592bb37ca
timestamp: '2027-01-15T08:00:23Z'
developer_uid: null
model_name: waiting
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
  best_of: 2
formatter: null
reward_model: sleeping-judge
artifact:
  key: 80b5bca1a7a74b27a588a2d0
  uri: /srv/state/store/demo/80b5bca1a7a74b27a588a2d0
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
