{{ include "reconciler.serviceAccount" (list . "reconciler" .Values.controller.serviceAccountAnnotations) }}
---
{{ include "reconciler.roleBinding" (list . "reconciler") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "reconciler.metadata" (list . "reconciler" "reconciler") | nindent 2 }}
rules:
  # What the fleet is made of. A server-side apply is a patch, and needs create too for a new object.
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list, watch, create, patch, delete]
  # To tell how far a rollout is, and why it fails.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Also to tell of transitions.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
{{- with .Values.models.serviceAccount }}
{{- if .create }}
{{ include "reconciler.serviceAccount" (list $ .name .annotations) }}
{{- end }}
{{- end }}
