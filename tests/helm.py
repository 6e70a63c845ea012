"""Runs helm on the chart. `make lint` calls this for `helm lint`."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from tests.tools import tool

CHART = Path(__file__).parents[1] / "charts/reconciler"
IMAGE = {"image": {"repository": "REGISTRY/reconciler-controller"}}
EVERYTHING = IMAGE | {
    "imagePullSecrets": ["registry"],
    "controller": {
        "serviceAccountAnnotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::0:role/controller"},
        "nodeSelector": {"pool": "cpu"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "podLabels": {"team": "ml"},
        "priorityClassName": "system-cluster-critical",
        "extraEnv": [{"name": "HF_ENDPOINT", "value": "http://hub.example"}],
    },
    "gateway": {"service": {"type": "NodePort", "annotations": {"a": "b"}}},
    "models": {"serviceAccount": {"annotations": {"iam.gke.io/gcp-service-account": "models"}}},
    "networkPolicy": {"allowFrom": [{"podSelector": {"matchLabels": {"app": "client"}}}]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}, "gatewayKeySecret": "scraper"},
}


def helm(*arguments, values):
    """Its output. It raises with what helm said."""
    command = [tool("helm"), *arguments, "--values", "-"]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, env={})
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def rendered(values, chart=CHART):
    documents = yaml.safe_load_all(helm("template", "reconciler", chart, "--namespace=reconciler", values=values))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


if __name__ == "__main__":
    for values in (IMAGE, EVERYTHING):
        sys.stdout.write(helm("lint", "--strict", "--quiet", CHART, values=values))
