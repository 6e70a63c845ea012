apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: chat-7c9c23eacc
  namespace: models
  labels:
    networking.kserve.io/visibility: cluster-local
    app.kubernetes.io/managed-by: reconciler
    reconciler/fleet: demo
  annotations:
    serving.kserve.io/deploymentMode: Standard
    serving.kserve.io/storageSecretName: s3
    reconciler/submission: chat
    reconciler/artifact: baea6fda7996cfafbe3e7485
    reconciler/service-hash: e96c96468180bff937655cb0
    reconciler/fields: 571783ec97
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 3
    automountServiceAccountToken: false
    enableServiceLinks: false
    securityContext:
      runAsNonRoot: true
      runAsUser: 2000
      runAsGroup: 0
      seccompProfile:
        type: RuntimeDefault
    nodeSelector:
      nvidia.com/gpu.product: NVIDIA-L40S
    tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
    containers:
    - name: kserve-container
      image: vllm/vllm-openai:v0.35.0
      args:
      - /mnt/models
      - --host=0.0.0.0
      - --port=8080
      - --served-model-name=chat
      - --dtype=bfloat16
      - --enforce-eager
      - --generation-config=vllm
      - --gpu-memory-utilization=0.8
      - --max-model-len=1088
      - --seed=1
      - --tensor-parallel-size=2
      env:
      - name: STORAGE_URI
        value: s3://models/fleets/demo/baea6fda7996cfafbe3e7485/
      - name: HOME
        value: /home/vllm
      - name: HF_HUB_OFFLINE
        value: '1'
      - name: VLLM_MAX_STOP_STRINGS
        value: '64'
      - name: VLLM_NO_USAGE_STATS
        value: '1'
      ports:
      - containerPort: 8080
        protocol: TCP
      resources:
        requests:
          cpu: '4'
          memory: 48Gi
          nvidia.com/gpu: '2'
        limits:
          cpu: '16'
          memory: 48Gi
          nvidia.com/gpu: '2'
      startupProbe:
        httpGet:
          path: /health
          port: 8080
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 1440
      readinessProbe:
        httpGet:
          path: /health
          port: 8080
        periodSeconds: 10
        timeoutSeconds: 5
      livenessProbe:
        httpGet:
          path: /health
          port: 8080
        periodSeconds: 10
        timeoutSeconds: 10
        failureThreshold: 6
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
      volumeMounts:
      - name: shm
        mountPath: /dev/shm
      - name: home
        mountPath: /home/vllm
    volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 4Gi
    - name: home
      emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: chat-c3ad8ed3
  namespace: models
  labels:
    app.kubernetes.io/managed-by: reconciler
    reconciler/fleet: demo
  annotations:
    reconciler/model-name: Chat
    reconciler/model-repo: acme/chat
    reconciler/submission: chat
    reconciler/fields: 3dbfff5aca
spec:
  selector:
    serving.kserve.io/inferenceservice: chat-7c9c23eacc
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
