format: 1
submission_id: unpackable
status: failed
stage: pack
reason: JobDied
message: The job was killed.
source_commit: 0dabccbe5fc2d0c03693debab91906f835639973
timestamp: '2027-01-15T08:00:26Z'
developer_uid: null
model_name: unpackable
model_repo: acme/unpackable
model_group: acme/unpackable
revision: d4903974157132af5e8ba59056a5fd294bf00355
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
  resolve: 1.0
