"""The objects of a fleet on the release's test cluster, as the API server returns them."""

import json
import os
import re
from contextlib import closing

from real import SRV, open_rig, tell
from saving import save, save_branches

from tests.cluster import launch
from tests.cluster.cluster import Cluster
from tests.cluster.site import Site
from tests.minio import Minio

VERSIONS = {"Service": "v1", "Job": "batch/v1", "InferenceService": "serving.kserve.io/v1beta1"}


def save_json(path, value):
    save(path, json.dumps(value, indent=2).encode() + b"\n")


def save_objects(site, to):
    """Of `managedFields`, only the names of the managers are kept."""
    for kind, version in VERSIONS.items():
        for found in site.list(kind):
            metadata = found["metadata"]
            if "ownerReferences" not in metadata and "deletionTimestamp" not in metadata:
                for entry in metadata["managedFields"]:
                    del entry["fieldsV1"]
                save_json(f"{to}/{kind}/{metadata['name']}.json", {"apiVersion": version, "kind": kind} | found)


def main():
    # The pods, too, must run the release.
    launch.INHERITED = re.compile(f"{launch.INHERITED.pattern}|PYTHONPATH")
    with Cluster(SRV / "cluster") as cluster, Minio(SRV / "minio") as minio:
        site = Site(cluster, minio, cluster.namespace(), "models")
        os.environ |= site.env
        with closing(open_rig(**site.settings)) as rig:
            tell(rig, lambda: save_objects(site, "cluster/objects"))
            save_branches(rig, "cluster")
        for name in minio.contents(site.bucket):
            if name.endswith("/reconciler-manifest.json"):
                found = minio.client().get_object(Bucket=site.bucket, Key=name)
                save(f"cluster/bucket/{name}", found["Body"].read())
                save_json(f"cluster/bucket/{name}.metadata", found["Metadata"])


if __name__ == "__main__":
    main()
