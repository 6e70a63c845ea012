arena:
  eligibility:
    min_battles: 15
  retire:
    after_battles: 20
    keep_best: 1
    protected:
    - base
    - chat
loop:
  backoff_seconds: 0
  drain_seconds: 0
  retries: 1
models:
  publish_to: ours
monitor:
  failures: 2
  restarts: 1
name: demo
safety:
  scorer: judge
