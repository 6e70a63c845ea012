# Enough of an InferenceService for tests that are not given KServe's own CRD. Its fields merge as they do there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferenceservices.serving.kserve.io
spec:
  group: serving.kserve.io
  scope: Namespaced
  names: {kind: InferenceService, plural: inferenceservices, singular: inferenceservice, shortNames: [isvc]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [predictor]
              properties:
                predictor:
                  type: object
                  properties:
                    affinity: *anything
                    annotations: &strings {type: object, additionalProperties: {type: string}}
                    autoScaling: *anything
                    automountServiceAccountToken: {type: boolean}
                    containers: &list {type: array, items: *anything}
                    deploymentStrategy: *anything
                    enableServiceLinks: {type: boolean}
                    imagePullSecrets: *list
                    initContainers: *list
                    labels: *strings
                    maxReplicas: {type: integer}
                    minReplicas: {type: integer}
                    nodeSelector: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                    priorityClassName: {type: string}
                    restartPolicy: {type: string}
                    runtimeClassName: {type: string}
                    scaleMetric: {type: string}
                    scaleTarget: {type: integer}
                    securityContext: *anything
                    serviceAccountName: {type: string}
                    terminationGracePeriodSeconds: {type: integer}
                    timeout: {type: integer}
                    tolerations: *list
                    topologySpreadConstraints:
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [topologyKey, whenUnsatisfiable]
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [topologyKey, whenUnsatisfiable]
                        properties: {topologyKey: {type: string}, whenUnsatisfiable: {type: string}}
                    volumes: *list
