{{- if .Values.gateway.enabled }}
{{- $name := "reconciler-gateway" }}
{{- $gateway := .Values.gateway }}
{{- $metadata := include "reconciler.metadata" (list . $name $name) | nindent 2 }}
{{- include "reconciler.serviceAccount" (list . $name $gateway.serviceAccountAnnotations) }}
---
{{ include "reconciler.roleBinding" (list . $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata }}
rules:
  # Each submission's Service carries its promotion.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata }}
spec:
  replicas: {{ $gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    {{- include "reconciler.pod" (list $name $gateway) | nindent 4 }}
      {{- /* The pause before the stop, and then the longest request. */}}
      terminationGracePeriodSeconds: 130
      containers:
        - name: gateway
          {{- include "reconciler.image" . | nindent 10 }}
          command: [reconciler]
          args: [gateway, --listen, ":8080", --counters-listen, ":8081"]
          env:
            - name: RECONCILER_REPO
              valueFrom:
                secretKeyRef: {name: {{ $gateway.secrets.git | quote }}, key: url}
            - {name: RECONCILER_STATE_DIR, value: /var/lib/reconciler}
            - {name: HOME, value: /home/reconciler}
            - name: RECONCILER_API_KEYS
              valueFrom:
                secretKeyRef: {name: {{ $gateway.secrets.keys | quote }}, key: keys{{ if $gateway.secrets.namedKeys }}, optional: true{{ end }}}
            {{- if $gateway.secrets.namedKeys }}
            - {name: RECONCILER_KEYS_FILE, value: /etc/reconciler/keys/keys.yaml}
            {{- end }}
            {{- include "reconciler.gitEnv" . | nindent 12 }}
            {{- with $gateway.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom:
            {{- range list $gateway.secrets.s3 .Values.secrets.database }}
            - secretRef: {name: {{ . | quote }}, optional: true}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- /* The controller reads the canaries' counters here. */}}
            - {name: counters, containerPort: 8081}
          {{- include "reconciler.container" $gateway | nindent 10 }}
          lifecycle:
            {{- /* Requests still arrive until every node has seen the pod leave its Service. */}}
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: git, mountPath: /etc/reconciler/git, readOnly: true}
            {{- if $gateway.secrets.namedKeys }}
            - {name: keys, mountPath: /etc/reconciler/keys, readOnly: true}
            {{- end }}
            - {name: state, mountPath: /var/lib/reconciler}
            - {name: home, mountPath: /home/reconciler}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: git
          secret: {secretName: {{ $gateway.secrets.git | quote }}, defaultMode: 0440}
        {{- with $gateway.secrets.namedKeys }}
        - name: keys
          secret: {secretName: {{ . | quote }}, defaultMode: 0440}
        {{- end }}
        - {name: state, emptyDir: {}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# For an Ingress, which adds TLS.
apiVersion: v1
kind: Service
metadata: {{- $metadata }}
  {{- with $gateway.service.annotations }}
  annotations: {{ toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $gateway.service.type }}
  selector:
    app.kubernetes.io/name: {{ $name }}
  ports:
    - name: http
      port: 80
      targetPort: http
      {{- with $gateway.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
{{- end }}
