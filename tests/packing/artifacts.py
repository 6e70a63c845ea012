"""Finished artifacts, laid out without a pack job."""

import hashlib

from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest, Model
from reconciler.stored.v1.manifest import encode_manifest


def with_manifest(files, repo="acme/tiny", commit="a" * 40, quantization="fp8", calibration=None):
    listed = tuple(ArtifactFile(name, len(data), hashlib.sha256(data).hexdigest()) for name, data in files.items())
    manifest = Manifest(Model(repo, commit, None, 1), quantization, listed, calibration=calibration)
    return files | {MANIFEST_NAME: encode_manifest(manifest)}
