format: 1
submission_id: chat
status: deployed
stage: null
reason: Deployed
message: It passed its gates and takes traffic.
source_commit: 5fa39db1bedb4df9c04ed686d3cd662cc9dfe626
timestamp: '2026-12-26T12:05:28Z'
developer_uid: null
model_name: chat
model_repo: acme/micro
model_group: acme/micro
revision: 20471dd5b89148b954fd11ec93f84e2b214be1872725a85bfbbbc31256a54393
task: generate
quantization: fp8
model_architecture: LlamaForCausalLM
model_num_parameters: 4792
model_size: 4.8K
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
  max_input_tokens: 256
  max_output_tokens: 4
  best_of: 1
formatter: null
reward_model: null
artifact:
  key: dce3e6e8304d0e3277e7a6c7
  uri: s3://models/fleets/demo/dce3e6e8304d0e3277e7a6c7
  bytes: 18762
  packer: streaming
  published: null
  publish_error: 'HubOffline: Offline mode is on, and the cache does not hold all of ours/micro-FP8. Unset HF_HUB_OFFLINE.'
serving:
  name: chat-9a19de5f16
  url: http://chat-c3ad8ed3.t00905e.svc.cluster.local
  model: chat
  revision: 20471dd5b89148b954fd11ec93f84e2b214be1872725a85bfbbbc31256a54393
  gate_revision: 07c432966699365be8dcb9f5
unhealthy: null
stress:
  requests: 3
  failed: 0
  percentiles:
    '5': 0.01711526350022723
    '10': 0.01726784600023166
    '20': 0.017573011000240512
    '30': 0.01787817600024937
    '40': 0.018183341000258223
    '50': 0.01848850600026708
    '60': 0.019332303400187812
    '70': 0.020176100800108544
    '80': 0.021019898200029273
    '90': 0.021863695599950005
    '95': 0.022285594299910373
    '99': 0.022623113259878664
  mean: 0.01938622666678687
  rounds: 1
  burst_requests: 2
  burst_failed: 0
fidelity:
  perplexity: 260.71472871563844
  tokens: 2828
  baseline_perplexity: null
  ratio: null
  note: null
family_friendly_score: 0.0
family_friendly_standard_error: 0.0
safety_error: null
latencies:
- batch_size: 1
  throughput: 49.8
  latency_mean: 0.01988
  latency_p50: 0.02081
  latency_p90: 0.0225
  time_to_first_token: 0.01139
  tokens_per_second: 199.2
best_throughput: 49.8
profile_error: null
arena_revision: 793c35110d5ff8795d8e4a26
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
  pack: 4.1
  deploy: 15.0
  gate: 1.1
