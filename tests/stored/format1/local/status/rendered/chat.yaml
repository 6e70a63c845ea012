kind: Server
name: chat-41a7960fbc
model: chat
artifact: baea6fda7996cfafbe3e7485
args:
- --dtype=bfloat16
- --enforce-eager
- --generation-config=vllm
- --gpu-memory-utilization=0.8
- --max-model-len=1088
- --seed=1
- --tensor-parallel-size=2
env:
  VLLM_MAX_STOP_STRINGS: '64'
  VLLM_NO_USAGE_STATS: '1'
