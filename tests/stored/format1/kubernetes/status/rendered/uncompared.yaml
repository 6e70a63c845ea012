apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: uncompared-4eafd83f1d
  namespace: models
  labels:
    networking.kserve.io/visibility: cluster-local
    app.kubernetes.io/managed-by: reconciler
    reconciler/fleet: demo
  annotations:
    serving.kserve.io/deploymentMode: Standard
    serving.kserve.io/storageSecretName: s3
    reconciler/submission: uncompared
    reconciler/artifact: 80b5bca1a7a74b27a588a2d0
    reconciler/service-hash: ac0636dfb6516906fffbcd09
    reconciler/fields: 571783ec97
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 1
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
      - --served-model-name=uncompared
      - --generation-config=vllm
      - --gpu-memory-utilization=0.9
      - --max-model-len=1088
      - --tensor-parallel-size=1
      env:
      - name: STORAGE_URI
        value: s3://models/fleets/demo/80b5bca1a7a74b27a588a2d0/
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
          cpu: '2'
          memory: 24Gi
          nvidia.com/gpu: '1'
        limits:
          cpu: '8'
          memory: 24Gi
          nvidia.com/gpu: '1'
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
        sizeLimit: 2Gi
    - name: home
      emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: uncompared-8addc5e3
  namespace: models
  labels:
    app.kubernetes.io/managed-by: reconciler
    reconciler/fleet: demo
  annotations:
    reconciler/model-name: uncompared
    reconciler/model-repo: acme/base
    reconciler/submission: uncompared
    reconciler/fields: 3dbfff5aca
spec:
  selector:
    serving.kserve.io/inferenceservice: uncompared-4eafd83f1d
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
