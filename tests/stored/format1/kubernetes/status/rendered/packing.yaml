apiVersion: batch/v1
kind: Job
metadata:
  name: pack-ed3ab6d6c7-765c8e77
  namespace: models
  labels:
    app.kubernetes.io/managed-by: reconciler
    reconciler/fleet: demo
  annotations:
    reconciler/artifact: ed3ab6d6c73b6c9d1e90f8c5
    reconciler/fields: 648a64822b
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: pack
        image: reconciler-job
        command:
        - reconciler
        args:
        - pack
        - acme/packing
        - --revision=8fe29a9a656e7d9c9aa8d6407eeb34a1d1fdb81a
        - --quantization=none
        - --to=s3://models/fleets/demo/ed3ab6d6c73b6c9d1e90f8c5
        - --report=/dev/termination-log
        env:
        - name: HF_HOME
          value: /scratch/hub
        - name: TMPDIR
          value: /scratch
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef:
              name: hub
              key: HF_TOKEN
        envFrom:
        - secretRef:
            name: s3
        resources:
          requests:
            cpu: '2'
            memory: 4Gi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: scratch
          mountPath: /scratch
      volumes:
      - name: scratch
        emptyDir: {}
    metadata:
      labels:
        app.kubernetes.io/managed-by: reconciler
        reconciler/fleet: demo
