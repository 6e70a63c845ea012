# Lets only the controller, the gateway and the fleet's jobs call the models. The kustomization omits it, since clients
# may be calling the models' Services. Add them, and Prometheus, under `from` before you apply it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reconciler-models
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
