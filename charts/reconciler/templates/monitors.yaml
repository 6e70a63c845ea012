{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- $labels := "" }}
{{- if .labels }}{{ $labels = toYaml .labels | nindent 4 }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "reconciler.metadata" (list $ "reconciler" "reconciler") | nindent 2 }}{{ $labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: reconciler
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ .interval }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "reconciler.metadata" (list $ "reconciler-models" "reconciler-models") | nindent 2 }}{{ $labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: reconciler
    matchExpressions:
      - {key: batch.kubernetes.io/job-name, operator: DoesNotExist}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: {{ .interval }}}
{{- if and $.Values.gateway.enabled .gatewayKeySecret }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "reconciler.metadata" (list $ "reconciler-gateway" "reconciler-gateway") | nindent 2 }}{{ $labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: reconciler-gateway
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval }}
      authorization:
        credentials: {name: {{ .gatewayKeySecret | quote }}, key: key}
{{- end }}
{{- end }}
{{- end }}
