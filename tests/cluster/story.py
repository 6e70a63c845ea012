"""`make demo-cluster`: the demo's story, with the controller on the test cluster."""

import signal
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
import yaml

from reconciler.cli.demo.story import Story, heading, scratch_env
from tests.cluster.cluster import Cluster
from tests.cluster.processes import until
from tests.cluster.site import Site
from tests.minio import Minio


@dataclass(frozen=True)
class ClusterStory(Story):
    site: Site
    remote: Path

    def configure(self):
        file = self.fleet / "reconciler.yaml"
        self.write(file.name, yaml.safe_dump(yaml.safe_load(file.read_text()) | self.site.settings, sort_keys=False))
        self.git("init", "--quiet", "--bare", "--initial-branch=main", str(self.remote))

    def share(self, folder):
        for file in filter(Path.is_file, folder.rglob("*")):
            self.site.minio.client().upload_file(file, self.site.bucket, f"checkpoints/{file.relative_to(folder)}")
        return f"s3://{self.site.bucket}/checkpoints"

    def commit(self, subject):
        super().commit(subject)
        print("$ git push", flush=True)
        self.git("push", "--quiet", str(self.remote), "HEAD")

    def ask(self, question):
        self.show()
        super().ask(question)

    def client(self):
        return httpx2.Client(proxy=self.site.cluster.proxy_url, timeout=120)

    def show(self):
        kinds = "inferenceservices,jobs,services,pods"
        print(f"\n$ kubectl get {kinds}")
        print(self.site.cluster.kubectl("get", "--namespace", self.site.namespace, kinds).rstrip() or "Nothing.")
        stored = [key for key in self.site.minio.contents(self.site.bucket) if not key.startswith("checkpoints/")]
        print(f"\nThe store holds {len(stored)} objects.", flush=True)


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    heading("Start etcd, the API server, the controller manager, the scheduler and MinIO")
    print("The kubelet, KServe's controller and cluster DNS are stand-ins, and the CPU engine takes vLLM's place.")
    with tempfile.TemporaryDirectory(prefix="reconciler-demo-") as name:
        scratch = Path(name)
        with Cluster(scratch / "cluster") as cluster, Minio(scratch / "minio") as minio:
            site, remote = Site(cluster, minio, cluster.namespace(), "models"), scratch / "remote.git"
            env = scratch_env(scratch) | site.env | {"RECONCILER_REPO": str(remote)}
            story = ClusterStory(scratch / "fleet", env, site, remote)
            story.fleet.mkdir()
            story.tell()
            heading("Nothing is left")
            until(lambda: not site.objects(), "the garbage collector")
            story.show()
    print(f"\nThat took {time.monotonic() - began:.0f} s. The scratch cluster and fleet are gone.")


if __name__ == "__main__":
    main()
