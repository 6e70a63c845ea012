# Has the Prometheus operator scrape every vLLM server. The kustomization omits it, since it needs that operator's CRD.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: reconciler-models
spec:
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: reconciler
    matchExpressions:
      - {key: batch.kubernetes.io/job-name, operator: DoesNotExist}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
