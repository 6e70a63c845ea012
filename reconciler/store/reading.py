"""Reads one small file of an artifact, without downloading the rest."""

from pathlib import Path

from reconciler.store import is_s3
from reconciler.store.folder import using_store


def read_file(uri: str, name: str) -> bytes | None:
    """The file's content, or None if the artifact has no such file. A failed read raises `Outage`."""
    if is_s3(uri):
        from reconciler.store.s3.prefix import Prefix

        place = Prefix.parse(uri)
        with place.bucket.using():
            found = place.read(name)
        return found[0] if found else None
    with using_store(Path(uri)):
        try:
            return Path(uri, name).read_bytes()
        except FileNotFoundError:
            return None
