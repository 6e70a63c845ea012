kind: Server
name: judge-376c638c60
model: judge
artifact: 1aad59770f10f03bf2adacbb
args:
- --generation-config=vllm
- --max-model-len=512
- --runner=pooling
- --tensor-parallel-size=1
env:
  VLLM_MAX_STOP_STRINGS: '64'
  VLLM_NO_USAGE_STATS: '1'
