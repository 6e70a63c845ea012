apiVersion: apps/v1
kind: Deployment
metadata:
  name: reconciler-gateway
  labels:
    app.kubernetes.io/name: reconciler-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: reconciler-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reconciler-gateway
    spec:
      serviceAccountName: reconciler-gateway
      # Each model has a Service, which would otherwise become variables here.
      enableServiceLinks: false
      # The pause before the stop, and then the longest request.
      terminationGracePeriodSeconds: 130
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
              app.kubernetes.io/name: reconciler-gateway
      containers:
        - name: gateway
          image: reconciler-controller
          command: [reconciler]
          args: [gateway, --listen, ":8080", --counters-listen, ":8081"]
          env:
            - name: RECONCILER_REPO
              valueFrom:
                secretKeyRef: {name: reconciler-gateway-git, key: url}
            - {name: RECONCILER_STATE_DIR, value: /var/lib/reconciler}
            - {name: HOME, value: /home/reconciler}
            - name: RECONCILER_API_KEYS
              valueFrom:
                secretKeyRef: {name: reconciler-gateway, key: keys}
            # Both ways in read the Secret's files at each call, so a new token or key needs no restart.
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
          envFrom:
            # For tokenizers. Without it the models' servers count tokens, which is slower.
            - secretRef: {name: reconciler-gateway-s3, optional: true}
            # For the arena.
            - secretRef: {name: reconciler-database, optional: true}
          ports:
            - {name: http, containerPort: 8080}
            # The controller reads the canaries' counters here.
            - {name: counters, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          lifecycle:
            # Requests still arrive until every node has seen the pod leave its Service.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: git, mountPath: /etc/reconciler/git, readOnly: true}
            - {name: state, mountPath: /var/lib/reconciler}
            - {name: home, mountPath: /home/reconciler}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The files are root's, and fsGroup lets us read them. ssh objects to that mode only in a key of one's own.
        - name: git
          secret: {secretName: reconciler-gateway-git, defaultMode: 0440}
        - {name: state, emptyDir: {}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
