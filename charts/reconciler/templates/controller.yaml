{{- $secrets := .Values.secrets -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconciler.metadata" (list . "reconciler" "reconciler") | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: reconciler
  template:
    {{- include "reconciler.pod" (list "reconciler" .Values.controller) | nindent 4 }}
      containers:
        - name: controller
          {{- include "reconciler.image" . | nindent 10 }}
          command: [reconciler]
          args: [run, --listen, ":8080", --log-format, json]
          env:
            - name: RECONCILER_REPO
              valueFrom:
                secretKeyRef: {name: {{ $secrets.git | quote }}, key: url}
            - {name: RECONCILER_STATE_DIR, value: /var/lib/reconciler}
            - {name: RECONCILER_PEERS, value: "reconciler-replicas:8080"}
            - {name: HOME, value: /home/reconciler}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $secrets.hub | quote }}, key: HF_TOKEN, optional: true}
            {{- include "reconciler.gitEnv" . | nindent 12 }}
            {{- with .Values.controller.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom:
            {{- range list $secrets.s3 $secrets.env $secrets.database }}
            - secretRef: {name: {{ . | quote }}, optional: true}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          {{- include "reconciler.container" .Values.controller | nindent 10 }}
          volumeMounts:
            - {name: git, mountPath: /etc/reconciler/git, readOnly: true}
            - {name: signing, mountPath: /etc/reconciler/signing, readOnly: true}
            - {name: state, mountPath: /var/lib/reconciler}
            - {name: home, mountPath: /home/reconciler}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- /* The files are root's, and fsGroup lets us read them. */}}
        - name: git
          secret: {secretName: {{ $secrets.git | quote }}, defaultMode: 0440}
        - name: signing
          secret: {secretName: {{ $secrets.signing | quote }}, defaultMode: 0440, optional: true}
        - {name: state, emptyDir: {}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# For an Ingress to route /webhook to. Expose no other path.
apiVersion: v1
kind: Service
metadata:
  {{- include "reconciler.metadata" (list . "reconciler" "reconciler") | nindent 2 }}
spec:
  selector:
    app.kubernetes.io/name: reconciler
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Every replica, ready or not: for Prometheus to scrape, and for a standby to pass a webhook on to the leader.
apiVersion: v1
kind: Service
metadata:
  {{- include "reconciler.metadata" (list . "reconciler-replicas" "reconciler") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: reconciler
  ports:
    - {name: metrics, port: 8080, targetPort: http}
