"""Reads and writes one artifact in S3."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from botocore.exceptions import ClientError

from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest
from reconciler.faults import Terminal
from reconciler.lanes import Lanes, Window
from reconciler.store import layout, space
from reconciler.store.delivery import Delivery, NewFile, Receipt, StoredObject, checked, copy_of, known_in_advance
from reconciler.store.folder import using_store
from reconciler.store.layout import DRAFT_NAME, Draft
from reconciler.store.protocol import KEY
from reconciler.store.s3 import files as transfer
from reconciler.store.s3 import markers
from reconciler.store.s3.bucket import in_parallel
from reconciler.store.s3.errors import busy, code_of
from reconciler.store.s3.markers import Published
from reconciler.store.s3.objects import Objects
from reconciler.store.s3.prefix import Prefix
from reconciler.stored.v1.manifest import encode_manifest

File = TypeVar("File", bound=ArtifactFile | NewFile)
Result = TypeVar("Result")


class S3Artifact:
    """An `Artifact` under an S3 prefix.

    There are no locks: if two jobs write different content, the later one wins and the other stops.
    """

    def __init__(self, prefix: Prefix) -> None:
        self._prefix = prefix
        self._bucket = prefix.bucket

    def finished(self) -> Manifest | None:
        with self._bucket.using():
            objects = self._prefix.objects()
            published = markers.read_published(self._prefix) if MANIFEST_NAME in objects else None
            if not published or not published.fits(objects):
                return None
            unproven = () if published.seal else published.manifest.files
            right = in_parallel(lambda file: transfer.etag_if_right(self._prefix, file), unproven)
            return published.manifest if all(right) else None

    def check_writable(self) -> None:
        with self._bucket.using():
            self._draft("", frozenset())

    def write(self, delivery: Delivery) -> Manifest:
        def upload(file: NewFile) -> Receipt:
            receipt = transfer.upload(prefix, file, delivery.lanes.upload)
            if transfer.is_large(file):
                with noting:
                    markers.add_receipt(prefix, delivery.goal, receipt)
            return receipt

        prefix, paths = self._prefix, frozenset(file.path for file in delivery.files)
        layout.check_names(paths)
        noting = threading.Lock()
        with self._bucket.using():
            draft = self._draft(delivery.goal, paths)
            self._begin(draft)
            receipts = self._keep_what_is_right(delivery, draft)
            delivery.on_kept(sum(receipt.file.size for receipt in receipts.values()))
            receipts |= _for_each(
                [file for file in delivery.files if file.path not in receipts], upload, delivery.lanes
            )
            manifest = delivery.conclude({path: receipt.file for path, receipt in receipts.items()})

            seal = markers.seal_of({path: str(receipt.etag) for path, receipt in receipts.items()})
            published = Published(manifest, seal)
            if not self._is_ours(draft, published):
                raise busy(str(prefix))
            prefix.abort(prefix.uploads(draft.paths))
            markers.publish(prefix, manifest, seal)
            # A rival job writes its draft and then deletes the manifest. So either it deletes our manifest, or we see
            # its draft now.
            if not self._is_ours(draft, published):
                prefix.delete([MANIFEST_NAME])
                raise busy(str(prefix))
            prefix.delete([DRAFT_NAME])
        return manifest

    def as_new_files(self, manifest: Manifest, window: Window) -> list[NewFile]:
        layout.check_paths(manifest)
        objects, prefix = Objects(self._prefix), self._prefix
        with self._bucket.using():
            published = markers.read_published(prefix)
        if not published or published.manifest != manifest or not published.fits(objects.listed):
            raise busy(str(prefix))

        def new(file: ArtifactFile) -> NewFile:
            # Only a seal vouches for an object that is not read.
            stored = StoredObject(self._bucket.name, prefix.path + file.path, objects.listed[file.path].etag)
            return copy_of(
                file,
                lambda: checked(objects.stream(file.path, window), str(prefix), file),
                stored if published.seal else None,
            )

        return list(map(new, manifest.files))

    def download(self, folder: Path) -> Path:
        def fetch(file: ArtifactFile) -> None:
            if not layout.holds(folder, file):
                transfer.download(self._prefix, file, folder / file.path)
                if not layout.holds(folder, file):
                    (folder / file.path).unlink()
                    raise layout.corrupt(str(self._prefix), file)

        # Some of botocore's errors are OSErrors too, so the bucket's handler is the inner one.
        with using_store(folder), self._bucket.using():
            objects = self._prefix.objects()
            published = markers.read_published(self._prefix) if MANIFEST_NAME in objects else None
            if not published:
                raise layout.unfinished(str(self._prefix))
            manifest = published.manifest
            layout.check_paths(manifest)
            if lost := [file for file in manifest.files if file.path not in objects]:
                raise layout.corrupt(str(self._prefix), lost[0])
            folder.mkdir(parents=True, exist_ok=True)
            (folder / MANIFEST_NAME).unlink(missing_ok=True)
            absent = [file for file in manifest.files if not (folder / file.path).exists()]
            space.require_room(folder, size := sum(file.size for file in absent))
            try:
                _for_each(manifest.files, fetch, Lanes.within())
                (folder / MANIFEST_NAME).write_bytes(encode_manifest(manifest))
            except OSError as error:
                if not space.is_disk_full(error):
                    raise
                for name in (MANIFEST_NAME, *(file.path for file in absent)):
                    (folder / name).unlink(missing_ok=True)
                raise space.disk_full(folder, size) from error
        return folder

    def _draft(self, goal: str, paths: frozenset[str]) -> Draft:
        """This job's draft, with the paths and the receipts of earlier jobs. A sealed manifest counts as receipts too.

        Raises if other objects are present, unless the prefix is named like an artifact key.
        """
        objects = self._prefix.objects()
        draft = markers.read_draft(self._prefix) if DRAFT_NAME in objects else None
        published = markers.read_published(self._prefix) if MANIFEST_NAME in objects else None
        ours = {*(draft.paths if draft else ()), *(f.path for f in (published.manifest.files if published else ()))}
        receipts = draft.receipts if draft else {}
        if published and published.seal and published.fits(objects):
            receipts = {file.path: Receipt(file, "", objects[file.path].etag) for file in published.manifest.files}
        if KEY.fullmatch(self._prefix.path.removesuffix("/").rpartition("/")[2]):
            return Draft(goal, paths | ours, receipts)
        # Consoles make an empty object whose name ends in a slash to show a folder.
        present = {name for name, item in objects.items() if item.size or name.rpartition("/")[2]}
        present |= {upload.name for upload in self._prefix.uploads()}
        if foreign := sorted(present - ours - {MANIFEST_NAME, DRAFT_NAME}):
            raise Terminal(
                "DestinationNotEmpty",
                f"{self._prefix} holds objects that are no part of an artifact, such as {foreign[0]}. "
                "Pack into a new or empty prefix.",
            )
        return Draft(goal, paths | ours, receipts)

    def _begin(self, draft: Draft) -> None:
        try:
            markers.write_draft(self._prefix, draft)
        except ClientError as error:
            # Checking for the bucket first would need permissions that a writer may not have.
            if code_of(error) != "NoSuchBucket":
                raise
            self._bucket.create()
            markers.write_draft(self._prefix, draft)

    def _keep_what_is_right(self, delivery: Delivery, draft: Draft) -> dict[str, Receipt]:
        """Deletes the manifest, and then every object that does not already have the right content."""

        def prove(file: NewFile) -> Receipt | None:
            earlier, etag = draft.receipts.get(file.path), objects[file.path].etag
            if not (known := known_in_advance(file, earlier)):
                return None
            vouched = earlier and (earlier.file, earlier.etag) == (known, etag)
            right = etag if vouched else transfer.etag_if_right(prefix, known)
            return Receipt(known, file.origin(), right) if right else None

        prefix, objects = self._prefix, self._prefix.objects()
        if MANIFEST_NAME in objects:
            prefix.delete([MANIFEST_NAME])
        present = [file for file in delivery.files if file.path in objects and objects[file.path].size == file.size]
        kept = {path: receipt for path, receipt in _for_each(present, prove, delivery.lanes).items() if receipt}
        if wrong := objects.keys() - kept.keys() - {MANIFEST_NAME, DRAFT_NAME}:
            # Comparing can take minutes, in which a later job may have begun, or even finished.
            current = markers.read_draft(prefix)
            if not current or current.goal != draft.goal:
                raise busy(str(prefix))
            prefix.delete(wrong)
        return kept

    def _is_ours(self, draft: Draft, published: Published) -> bool:
        """Whether no rival job has started, and the objects are still as this job wrote them.

        The draft is gone if a job with the same content finished first.
        """
        objects = self._prefix.objects()
        current = markers.read_draft(self._prefix) if DRAFT_NAME in objects else None
        return (current or draft).goal == draft.goal and published.fits(objects)


def _for_each(files: Sequence[File], work: Callable[[File], Result], lanes: Lanes) -> dict[str, Result]:
    """Runs `work` on each file: on the large ones in the lanes, and meanwhile on the small ones in parallel."""
    small = [file for file in files if not transfer.is_large(file)]
    large = [file for file in files if transfer.is_large(file)]
    with ThreadPoolExecutor(1) as beside:
        of_small = beside.submit(in_parallel, work, small)
        results = [*lanes.each(work, large), *of_small.result()]
    return dict(zip((file.path for file in (*large, *small)), results, strict=True))
