{{/* Names are fixed, as in manifests/install, since `reconciler doctor` and the docs go by them. */}}

{{/* The metadata of an object: (list $ name app). */}}
{{- define "reconciler.metadata" -}}
{{- $root := index . 0 -}}
name: {{ index . 1 }}
namespace: {{ $root.Release.Namespace }}
labels:
  app.kubernetes.io/name: {{ index . 2 }}
  app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "reconciler.image" -}}
{{- $repository := required "set image.repository to the controller's image in your registry" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A ServiceAccount: (list $ name annotations). */}}
{{- define "reconciler.serviceAccount" -}}
{{- $root := index . 0 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list $root (index . 1) (index . 1)) | nindent 2 }}
  {{- with index . 2 }}
  annotations: {{ toYaml . | nindent 4 }}
  {{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Binds the Role and the ServiceAccount of one name: (list $ name). */}}
{{- define "reconciler.roleBinding" -}}
{{- $root := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "reconciler.metadata" (list $root (index . 1) (index . 1)) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 1 }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{/* The start of a pod template, up to its containers: (list name values). */}}
{{- define "reconciler.pod" -}}
{{- $name := index . 0 -}}
{{- $values := index . 1 -}}
metadata:
  labels: {{ toYaml (merge (dict "app.kubernetes.io/name" $name) $values.podLabels) | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{ toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ $name }}
  {{- /* Each model has a Service, which would otherwise become variables here. */}}
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 2000
    runAsGroup: 2000
    fsGroup: 2000
    seccompProfile: {type: RuntimeDefault}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          app.kubernetes.io/name: {{ $name }}
  {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $values $field }}
  {{ $field }}: {{ toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* What the controller's container and the gateway's have in common. */}}
{{- define "reconciler.container" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  failureThreshold: {{ div .startupSeconds 2 }}
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: http}
  timeoutSeconds: 10
resources: {{ toYaml .resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Both ways in read the Secret's files at each call, so a new token or key needs no restart. */}}
{{- define "reconciler.gitEnv" -}}
- name: GIT_SSH_COMMAND
  value: >-
    ssh -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityFile=/etc/reconciler/git/identity
    -o StrictHostKeyChecking=yes -o UpdateHostKeys=no -o UserKnownHostsFile=/etc/reconciler/git/known_hosts
- {name: GIT_CONFIG_COUNT, value: "1"}
- {name: GIT_CONFIG_KEY_0, value: credential.helper}
- name: GIT_CONFIG_VALUE_0
  value: >-
    !answer() { test "$1" = get && cd /etc/reconciler/git && for key in username password;
    do test -f $key || continue; read -r value < $key; printf '%s=%s\n' $key "$value"; done; }; answer
{{- end }}
