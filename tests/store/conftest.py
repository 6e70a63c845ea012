import hashlib
from functools import cache

import pytest
from botocore.loaders import create_loader

from reconciler.core.types.artifact import Manifest, Model
from reconciler.packing.transfer import from_bytes
from reconciler.store import open_artifact
from reconciler.store.delivery import Delivery
from tests.store.places import FILES

shared_loader = cache(create_loader)


@pytest.fixture(autouse=True)
def _parse_the_s3_api_once(monkeypatch):
    """Each store opens a boto3 session, and each session would spend longer on this than its test takes."""
    monkeypatch.setattr("botocore.session.create_loader", shared_loader)


@pytest.fixture
def write():
    def run(uri, files=FILES, before_manifest=lambda: None):
        def manifest(stored):
            before_manifest()
            return Manifest(Model("acme/m", "a" * 40, None, 1), "none", stored)

        goal = hashlib.sha256(b"".join(files.values())).hexdigest()
        return open_artifact(str(uri)).write(Delivery(goal, [from_bytes(*item) for item in files.items()], manifest))

    return run
