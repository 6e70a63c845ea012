# One release runs one fleet, in the namespace that the fleet's kubernetes.namespace names. See docs/install.md.

image:
  # The controller target of the Dockerfile, in your registry. The gateway runs it too.
  repository: ""
  # Left empty, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# The names of pull secrets, for the controller, the gateway and models.serviceAccount.
imagePullSecrets: []

# The names of Secrets that you have made. docs/install.md lists their keys. Only git must exist.
secrets:
  git: reconciler-git
  s3: reconciler-s3
  hub: reconciler-hub
  env: reconciler-env
  database: reconciler-database
  signing: reconciler-signing

controller:
  # One leads, and the others stand by.
  replicas: 2
  # For cloud identity, such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  serviceAccountAnnotations: {}
  # No CPU limit: throttling would count against a model in its latency gate.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  # How long a start may take.
  startupSeconds: 120
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

gateway:
  enabled: true
  replicas: 2
  # It faces clients, so it has Secrets of its own. keys and git must exist.
  secrets:
    keys: reconciler-gateway
    # Holds the file of named keys as keys.yaml. With it, the Secret above is optional.
    namedKeys: ""
    git: reconciler-gateway-git
    s3: reconciler-gateway-s3
  service:
    type: ClusterIP
    annotations: {}
    nodePort: null
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  startupSeconds: 120
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

models:
  # For jobs and servers, with no permission in the cluster. Name it in the fleet's kubernetes.service_account.
  serviceAccount:
    create: true
    name: reconciler-models
    annotations: {}

networkPolicy:
  # Lets only the controller, the gateway and the fleet's jobs call the models.
  enabled: true
  # Further NetworkPolicy peers that may, such as Prometheus or a client that bypasses the gateway.
  allowFrom: []

# For the Prometheus operator: ServiceMonitors for the controller and the gateway, and a PodMonitor for vLLM.
serviceMonitor:
  enabled: false
  # Whatever your Prometheus selects monitors by.
  labels: {}
  interval: 15s
  # Where Prometheus runs. The NetworkPolicy lets its pods through.
  prometheusNamespace: monitoring
  prometheusPodLabels: {app.kubernetes.io/name: prometheus}
  # The gateway's metrics need an API key. This Secret holds one of its keys as `key`. Left empty, it is not scraped.
  gatewayKeySecret: ""
