"""A fleet of pinned submissions in a git repository, each with an artifact of its own in the store."""

import hashlib
import subprocess

import yaml

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner
from reconciler.core.digests import artifact_key
from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest, Model
from reconciler.core.types.plans import Pin
from reconciler.sizing.shape import ModelShape
from reconciler.spec.defaults import build_settings, build_submission
from reconciler.store.s3.bucket import in_parallel
from reconciler.stored.v1.manifest import encode_manifest
from reconciler.stored.v1.yaml_text import dump_yaml

BUCKET, NAME = "models", "bench"
FILES = ("config.json", "model.safetensors")
ANATOMY = ModelShape(16 * 10**9, 2, 7 * 10**9, 10**6, 128, "none", 32, 8, 65536, 8192, "generate", True, False)
# A short gate: the loop is measured here, not the load generator.
DEFAULTS = {"gates": {"stress": {"requests": 2, "concurrency": 1}, "fidelity": {"max_perplexity": None}}}


class BenchFleet:
    def __init__(self, folder, namespace, count):
        self.work, self.remote, self.count = folder / "fleet", folder / "remote.git", count
        self.settings = {
            "name": NAME,
            "backend": "kubernetes",
            "store": {"url": f"s3://{BUCKET}/fleets"},
            "kubernetes": {"namespace": namespace, "gpus": [{"name": "NVIDIA L40S"}], "secrets": {"s3": "s3"}},
            "loop": {"max_rollouts": count, "deadline_seconds": {"deploy": 3600}},
            "defaults": DEFAULTS,
        }
        (self.work / "submissions").mkdir(parents=True)
        self.git("init", "--bare", "--initial-branch=main", self.remote)
        self.git("init", "--initial-branch=main")
        (self.work / "reconciler.yaml").write_text(yaml.safe_dump(self.settings))
        for number in range(count):
            self.write(f"chat{number}", number)
        self.push()

    def git(self, *arguments):
        command = ["git", "-c", "user.name=author", "-c", "user.email=author@example.org", *arguments]
        return subprocess.run(command, cwd=self.work, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, id, number, **fields):
        (self.work / f"submissions/{id}.yaml").write_text(yaml.safe_dump(_values(number) | fields))

    def push(self):
        self.git("add", "--all")
        self.git("commit", "-m", "Change the fleet")
        self.git("push", self.remote, "main")

    def status_commit(self):
        return self.git("--git-dir", self.remote, "for-each-ref", "--format=%(objectname)", "refs/heads/status")

    def statuses(self):
        """The status column of the overview."""
        overview = self.git("--git-dir", self.remote, "show", "status:status/README.md")
        return [line.split("|")[2].strip() for line in overview.splitlines() if line.startswith("| [")]

    def store_artifacts(self, client):
        def store(number):
            model = _model(number)
            files = tuple(ArtifactFile(name, 1, hashlib.sha256(b"0").hexdigest()) for name in FILES)
            contents = dict.fromkeys(FILES, b"0") | {MANIFEST_NAME: encode_manifest(Manifest(model, "none", files))}
            for name, data in contents.items():
                client.put_object(Bucket=BUCKET, Key=f"fleets/{NAME}/{artifact_key(model, 'none')}/{name}", Body=data)

        client.create_bucket(Bucket=BUCKET)
        in_parallel(store, range(self.count))

    def manifests(self, namespace):
        """The InferenceServices as the loop applies them, for another namespace."""
        cluster = self.settings["kubernetes"] | {"namespace": namespace}
        planner, documents = KubernetesPlanner(build_settings(self.settings | {"kubernetes": cluster}), {}), []
        for number in range(self.count):
            model = _model(number)
            submission, pin = build_submission(f"chat{number}", _values(number), DEFAULTS), Pin(model, model.commit, 0)
            plan = planner.workload(submission, pin, artifact_key(model, "none"))
            documents.append(labels.annotated(plan.manifest, {labels.PIN: pin}))
        return dump_yaml(*documents)


def _model(number):
    commit = hashlib.sha256(b"%d" % number).hexdigest()[:40]
    return Model(f"acme/chat-{number}", commit, "LlamaForCausalLM", 8 * 10**9, ANATOMY)


def _values(number):
    return {"model_repo": _model(number).repo, "revision": _model(number).commit}
