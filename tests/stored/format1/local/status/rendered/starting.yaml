kind: Server
name: starting-5cfe0b3087
model: starting
artifact: 80b5bca1a7a74b27a588a2d0
args:
- --generation-config=vllm
- --max-model-len=1088
- --tensor-parallel-size=1
env:
  VLLM_MAX_STOP_STRINGS: '64'
  VLLM_NO_USAGE_STATS: '1'
