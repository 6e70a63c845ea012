kind: Server
name: unmeasured-7b1a29c5f4
model: unmeasured
artifact: d1d98bcfe799a759c8e33ed1
args:
- --generation-config=vllm
- --max-model-len=1088
- --tensor-parallel-size=1
env:
  VLLM_MAX_STOP_STRINGS: '64'
  VLLM_NO_USAGE_STATS: '1'
