kind: Server
name: typo-9d5732885c
model: typo
artifact: 742fbbc0751c2e734334b8b0
args:
- --generation-config=vllm
- --max-model-len=1088
- --tensor-parallel-size=1
env:
  VLLM_MAX_STOP_STRINGS: '64'
  VLLM_NO_USAGE_STATS: '1'
