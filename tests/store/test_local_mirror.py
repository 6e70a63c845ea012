"""The mirror beside a local server, with no loop running."""

import json
import os
import sys
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from reconciler.backends.local import servers
from reconciler.backends.local.backend import LocalBackend, stop_all
from reconciler.backends.local.planner import LocalPlanner
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Pin
from reconciler.core.types.world import Attempt
from reconciler.spec.defaults import build_submission
from reconciler.store import open_store
from tests.cli.user import until
from tests.store.adapters import BASE, CONFIG, key, put_artifact
from tests.store.places import FolderPlace, S3Place

SERVER = """
import json, os, sys, time
with open("new", "w") as file:
    json.dump({"env": dict(os.environ), "args": sys.argv[1:], "group": os.getpgrp()}, file)
os.rename("new", "seen")
time.sleep(600)
"""


def in_group(group):
    found = []
    for process in psutil.process_iter(["cmdline"]):
        try:
            found += [process] * (bool(process.info["cmdline"]) and os.getpgid(process.pid) == group)
        except ProcessLookupError:
            continue
    return found


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_adapters_reach_a_server_without_credentials_until_it_stops(kind, minio, bucket, tmp_path, monkeypatch):
    def launch(*arguments):
        made = real(*arguments)
        at = made.command.index("reconciler.engine")
        return replace(made, command=[*made.command[: at - 1], "-c", SERVER, *made.command[at + 1 :]])

    real, place = servers.launch, FolderPlace(tmp_path / "store") if kind == "folder" else S3Place(minio, bucket)
    monkeypatch.setattr(servers, "launch", launch)
    put_artifact(place, BASE, base=None)
    put_artifact(place, key(1))
    planner, submission = LocalPlanner("test", open_store(place.url).uri), build_submission("a", {"model_repo": "a/b"})
    submission = replace(submission, serving=replace(submission.serving, args={"enable-lora": True}))
    plan = planner.workload(submission, Pin(Model("a/b", "0" * 40, None, 1), None, 0), BASE)
    folder = tmp_path / "services" / plan.name
    try:
        with closing(LocalBackend(tmp_path, planner)) as backend:
            backend.start_workload(plan, Attempt())
        until(lambda: (folder / "seen").exists() and (folder / "adapters/.synced").exists())
        seen = json.loads((folder / "seen").read_bytes())
        assert "AWS_SECRET_ACCESS_KEY" not in seen["env"]
        assert seen["env"]["VLLM_LORA_RESOLVER_CACHE_DIR"] == str(folder / "adapters")
        assert "--middleware=reconciler.store.mirror.guard.AdapterGuard" in seen["args"]
        config = json.loads((folder / "adapters" / key(1) / CONFIG).read_bytes())
        assert config["base_model_name_or_path"] == seen["args"][0]

        ours = [sys.executable, "-m", "reconciler", "mirror"]
        [mirror] = [each for each in in_group(seen["group"]) if each.info["cmdline"][:4] == ours]
        mirror.kill()
        put_artifact(place, key(2))
        until((folder / "adapters" / key(2)).exists)
    finally:
        stop_all(tmp_path)
    until(lambda: not in_group(seen["group"]))
