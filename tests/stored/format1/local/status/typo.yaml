format: 1
submission_id: typo
status: failed
stage: validate
reason: InvalidSubmission
message: 'submissions/typo.yaml:2:1: unknown field "quantisation"; did you mean "quantization"?

  Mend the file and commit it.'
source_commit: d5b70cdf4b9b8ab332b2769132caea4199b076c9
timestamp: '2027-01-15T08:00:22Z'
developer_uid: null
model_name: typo
model_repo: acme/typo
model_group: acme/typo
revision: 0502a552f245a6ddc8ad40a5144953804503f7e5
task: generate
quantization: none
model_architecture: LlamaForCausalLM
model_num_parameters: 8030261248
model_size: 8B
gpu_counts: {}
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
  key: 742fbbc0751c2e734334b8b0
  uri: /srv/state/store/demo/742fbbc0751c2e734334b8b0
  bytes: 1000
  packer: streaming
  published: null
  publish_error: null
serving:
  name: typo-9d5732885c
  url: http://typo-9d5732885c
  model: typo
  revision: 0502a552f245a6ddc8ad40a5144953804503f7e5
  gate_revision: 2d9ddc102bc0a533076d3b90
unhealthy: null
stress: null
fidelity: null
family_friendly_score: 0.9
family_friendly_standard_error: 0.03
safety_error: null
latencies: []
best_throughput: null
profile_error: null
arena_revision: 6d282378263b217f6ae037c7
num_battles: null
num_wins: null
win_ratio: null
celo_rating: null
celo_low: null
celo_high: null
ranking_group: null
ineligible_reason: null
rating_note: null
timings: {}
