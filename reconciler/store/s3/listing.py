"""Which artifacts a bucket holds, without listing every file of a large store again and again.

Every read sees each artifact that has come, gone or been finished. In a large store, damage to the files of a finished
one is seen when its turn comes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from reconciler.core.types.artifact import MANIFEST_NAME, Manifest
from reconciler.faults import Failure, Outage, Terminal
from reconciler.store.protocol import KEY
from reconciler.store.s3 import markers
from reconciler.store.s3.bucket import in_parallel
from reconciler.store.s3.errors import ignoring
from reconciler.store.s3.markers import Published
from reconciler.store.s3.prefix import Object, Prefix

# A store of up to so many files is listed whole.
WHOLE_FILES = 200
# Of a larger one, each read looks again at the files of so many finished artifacts, those that have waited longest.
RECHECKED = 4
# With more new or unfinished ones than this, one listing of everything is the cheaper way.
MAX_SINGLY = 64


class Listing:
    def __init__(self, root: Prefix) -> None:
        self._root = root
        self._finished: dict[str, tuple[Object, Published]] = {}

    def forget(self, key: str) -> None:
        self._finished.pop(key, None)

    def read(self) -> dict[str, Manifest | Failure | None]:
        known, files, trusted = self._finished, None, {}
        if sum(len(each.manifest.files) + 1 for _, each in known.values()) > WHOLE_FILES:
            keys = keys_under(self._root)
            trusted = {key: known[key] for key in [key for key in known if key in keys][RECHECKED:]}
            if len(due := keys - trusted.keys()) <= RECHECKED + MAX_SINGLY:
                files = dict(in_parallel(lambda key: (key, (self._root / key).objects()), due))
        if files is None:
            files, trusted = _by_key(self._root.objects().items()), {}
        finished, unreadable = self._judged(files)
        self._finished = trusted | finished
        unfinished: dict[str, Manifest | Failure | None] = {key: None for key, objects in files.items() if objects}
        return unfinished | unreadable | {key: each.manifest for key, (_, each) in self._finished.items()}

    def _judged(
        self, files: Mapping[str, Mapping[str, Object]]
    ) -> tuple[dict[str, tuple[Object, Published]], dict[str, Failure]]:
        """The artifacts that are finished, and those whose manifest is unreadable."""
        tags = {key: objects[MANIFEST_NAME] for key, objects in files.items() if MANIFEST_NAME in objects}
        # The seal is no part of the ETag, so a manifest that does not fit may have been sealed anew.
        found = {
            key: old
            for key, tag in tags.items()
            if (old := self._finished.get(key)) and old[0] == tag and old[1].fits(files[key])
        }
        unreadable = {}
        for key, each in in_parallel(lambda key: (key, self._published(key)), tags.keys() - found.keys()):
            if isinstance(each, Failure):
                unreadable[key] = each
            elif each and each.fits(files[key]):
                found[key] = tags[key], each
        return found, unreadable

    def _published(self, key: str) -> Published | Failure | None:
        try:
            return markers.read_published(self._root / key)
        except Terminal as unreadable:
            return unreadable.failure


def keys_under(root: Prefix) -> set[str]:
    """The key of every artifact, by one request for each thousand."""
    bucket, path = root.bucket, root.path
    paginator = bucket.client.get_paginator("list_objects_v2")
    with ignoring("NoSuchBucket"):
        pages = list(paginator.paginate(Bucket=bucket.name, Prefix=path, Delimiter="/"))
        # boto3 reads any well-formed page, such as a proxy's, as a listing of nothing.
        if not all("IsTruncated" in page for page in pages):
            advice = "Check that AWS_ENDPOINT_URL names its S3 port."
            raise Outage("StoreUnavailable", f"The answer for {bucket} is no S3 listing. {advice}")
        folders = (item["Prefix"].removeprefix(path) for page in pages for item in page.get("CommonPrefixes", ()))
        return set(filter(None, map(key_of, folders)))
    return set()


def key_of(name: str) -> str | None:
    key, slash, _ = name.partition("/")
    return key if slash and KEY.fullmatch(key) else None


def _by_key(objects: Iterable[tuple[str, Object]]) -> dict[str, dict[str, Object]]:
    found: dict[str, dict[str, Object]] = defaultdict(dict)
    for name, item in objects:
        if key := key_of(name):
            found[key][name.removeprefix(f"{key}/")] = item
    return found
