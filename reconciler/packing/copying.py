"""Copies an artifact from another fleet's store, so that this fleet serves the very bytes that the other one gated."""

from collections.abc import Iterator, Sequence

from reconciler.core.digests import adapter_key, key_of
from reconciler.core.types.artifact import Manifest
from reconciler.store import Artifact, fleets_in, open_artifact


def copies_of(wanted: Manifest, stores: Sequence[str]) -> Iterator[tuple[str, Artifact, Manifest]]:
    """The address, the place and the manifest of each finished artifact in `stores` that was made as `wanted` would be.

    A store is a fleet's own folder, or the `store.url` that holds the folders of fleets. One that cannot be read
    raises, since packing anew might give other bytes.
    """
    origin = wanted.model.repo, wanted.model.commit, wanted.quantization, wanted.calibration
    key = adapter_key(wanted.model, wanted.base) if wanted.base else key_of(*origin)
    for store in stores:
        for folder in (store.rstrip("/"), *fleets_in(store)):
            artifact = open_artifact(url := f"{folder}/{key}")
            found = artifact.finished()
            if not found or found.base != wanted.base:
                continue
            if (found.model.repo, found.model.commit, found.quantization, found.calibration) == origin:
                yield url, artifact, found
