format: 1
submission_id: packing
status: pending
stage: pack
reason: Packing
message: Packing the weights.
source_commit: cade995ce8c65d6197979557f7a2f9f8407f5707
timestamp: '2027-01-15T09:00:53Z'
developer_uid: null
model_name: packing
model_repo: acme/packing
model_group: acme/packing
revision: 8fe29a9a656e7d9c9aa8d6407eeb34a1d1fdb81a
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
artifact: null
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
  resolve: 2.0
