"""A namespace made ready for a fleet, as docs/install.md has an operator make it."""

from pathlib import Path

ROLE = Path(__file__).parents[2] / "manifests/install/role.yaml"
KINDS = (
    "InferenceService",
    "Job",
    "Service",
    "Deployment",
    "ReplicaSet",
    "Pod",
    "PodDisruptionBudget",
    "HorizontalPodAutoscaler",
)


class Site:
    """With `env` a controller has the shipped Role's permissions and no more."""

    def __init__(self, cluster, minio, namespace, bucket):
        self.cluster, self.minio, self.namespace, self.bucket = cluster, minio, namespace, bucket
        cluster.kubectl("apply", "--namespace", namespace, "--validate=false", "--filename", ROLE)
        cluster.s3_secret(namespace, "s3", minio)
        self.env = minio.env | {
            "KUBECONFIG": str(cluster.kubeconfig_for(namespace, "reconciler")),
            "HTTP_PROXY": cluster.proxy_url,
            "NO_PROXY": "127.0.0.1",
        }
        self.settings = {
            "backend": "kubernetes",
            "store": {"url": f"s3://{bucket}/fleets"},
            "kubernetes": {"namespace": namespace, "gpus": ["NVIDIA L40S"], "secrets": {"s3": "s3"}},
        }

    def list(self, kind):
        return self.cluster.list(kind, self.namespace)

    def get(self, kind, name):
        return self.cluster.get(kind, self.namespace, name)

    def patch(self, kind, name, patch, **options):
        return self.cluster.patch(kind, self.namespace, name, patch, **options)

    def objects(self):
        return [(kind, found["metadata"]["name"]) for kind in KINDS for found in self.list(kind)]

    def writes(self):
        return self.cluster.writes(f"system:serviceaccount:{self.namespace}:reconciler")

    def script(self, **behaviours):
        """By container: pack, download or server. What is left out runs for real."""
        names = {"storage-initializer": "download", "kserve-container": "server", "fetch": "download", "vllm": "server"}
        self.cluster.kubelet.script(self.namespace, lambda pod, name: behaviours.get(names.get(name, name)))
