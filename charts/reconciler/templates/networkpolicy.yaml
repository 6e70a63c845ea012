{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reconciler.metadata" (list . "reconciler-models" "reconciler-models") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/managed-by: reconciler
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [reconciler, reconciler-gateway]}
        # The jobs that score and profile.
        - podSelector:
            matchLabels:
              app.kubernetes.io/managed-by: reconciler
            matchExpressions:
              - {key: batch.kubernetes.io/job-name, operator: Exists}
        {{- if .Values.serviceMonitor.enabled }}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Values.serviceMonitor.prometheusNamespace | quote }}
          podSelector:
            matchLabels: {{ toYaml .Values.serviceMonitor.prometheusPodLabels | nindent 14 }}
        {{- end }}
        {{- with .Values.networkPolicy.allowFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
