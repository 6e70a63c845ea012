"""Writes one artifact into a folder, so that a kill at any instant loses neither a file nor finished work."""

import fcntl
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgspec

from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest
from reconciler.faults import Retry, Terminal
from reconciler.lanes import Window
from reconciler.store import layout, space
from reconciler.store.delivery import Delivery, HashingReader, NewFile, Receipt, checked, copy_of, known_in_advance
from reconciler.store.folder import using_store
from reconciler.store.folder_listing import read_manifest
from reconciler.store.layout import DRAFT_NAME, Draft
from reconciler.store.protocol import KEY
from reconciler.stored.v1.manifest import encode_manifest
from reconciler.streams import Chunks, of_file

_SYSTEM_NAMES = ("lost+found", ".DS_Store")
_FLUSH_BYTES = 64 * 2**20


class FolderArtifact:
    """An `Artifact` in a local folder, which is locked while it is written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manifest = folder / MANIFEST_NAME
        # The draft is finally overwritten with the manifest's content, so one rename publishes the artifact.
        self._draft = folder / DRAFT_NAME

    def finished(self) -> Manifest | None:
        with using_store(self._folder):
            manifest = read_manifest(self._folder)
            return manifest if manifest and all(layout.holds(self._folder, file) for file in manifest.files) else None

    def check_writable(self) -> None:
        with using_store(self._folder):
            manifest = read_manifest(self._folder)
            if KEY.fullmatch(self._folder.name):
                return
            ours = {file.path for file in manifest.files} if manifest else self._read_draft().paths
            foreign = sorted(self._present() - ours)
        if foreign:
            raise Terminal(
                "DestinationNotEmpty",
                f"{self._folder} holds files that are no part of an artifact, such as {foreign[0]}. "
                "Pack into a new or empty folder.",
            )

    def write(self, delivery: Delivery) -> Manifest:
        paths = frozenset(file.path for file in delivery.files)
        layout.check_names(paths)
        with using_store(self._folder), self._locked():
            self.check_writable()
            self._require_room(delivery.files)
            if self._manifest.exists():
                self._manifest.replace(self._draft)
            earlier = self._read_draft().receipts
            receipts = {
                file.path: Receipt(kept, file.origin())
                for file in delivery.files
                if (kept := self._already_stored(file, earlier.get(file.path)))
            }
            self._remove_all_but(set(receipts))
            delivery.on_kept(sum(receipt.file.size for receipt in receipts.values()))
            try:
                return self._complete(delivery, paths, dict(receipts))
            except OSError as error:
                if not space.is_disk_full(error):
                    raise
                # Whatever else uses this disk, such as the loop that must record the failure, needs the room back.
                self._remove_all_but(set(receipts))
                lacking = sum(file.size for file in delivery.files if file.path not in receipts)
                raise space.disk_full(self._folder, lacking) from error

    def as_new_files(self, manifest: Manifest, window: Window) -> list[NewFile]:
        def content(file: ArtifactFile) -> Chunks:
            with using_store(self._folder):
                yield from checked(of_file(self._folder / file.path), str(self._folder), file)

        layout.check_paths(manifest)
        return [copy_of(file, partial(content, file)) for file in manifest.files]

    def download(self, folder: Path) -> Path:
        with using_store(self._folder):
            manifest = read_manifest(self._folder)
            if not manifest:
                raise layout.unfinished(str(self._folder))
            layout.check_paths(manifest)
            for file in manifest.files:
                if not layout.holds(self._folder, file):
                    raise layout.corrupt(str(self._folder), file)
        return self._folder

    def _require_room(self, files: Sequence[NewFile]) -> None:
        """Each file that is present will be kept or removed, so its bytes count as room."""
        present = sum((self._folder / name).lstat().st_size for name in self._present())
        try:
            space.require_room(self._folder, sum(file.size for file in files) - present)
        except Retry:
            if not self._manifest.exists():
                self._remove_all_but(set(self._read_draft().receipts))  # a killed job may have filled the disk
            raise

    def _complete(self, delivery: Delivery, paths: frozenset[str], receipts: dict[str, Receipt]) -> Manifest:
        """Stores the files that have no receipt yet, and then the manifest."""
        noting = threading.Lock()

        def store(file: NewFile) -> None:
            receipt = Receipt(_store(file, self._folder / file.path), file.origin())
            with noting:
                receipts[file.path] = receipt
                self._write_draft(msgspec.json.encode(Draft(delivery.goal, paths, receipts)))

        self._write_draft(msgspec.json.encode(Draft(delivery.goal, paths, receipts)))
        delivery.lanes.each(store, [file for file in delivery.files if file.path not in receipts])
        manifest = delivery.conclude({path: receipt.file for path, receipt in receipts.items()})
        self._write_draft(encode_manifest(manifest))
        self._draft.replace(self._manifest)
        _flush(self._folder)
        return manifest

    def _present(self) -> set[str]:
        paths = (path for path in self._folder.rglob("*") if path.is_symlink() or not path.is_dir())
        names = {path.relative_to(self._folder).as_posix() for path in paths}
        own = (MANIFEST_NAME, DRAFT_NAME, f"{DRAFT_NAME}.new")
        return {name for name in names if name.split("/")[0] not in (*own, *_SYSTEM_NAMES)}

    def _remove_all_but(self, kept: set[str]) -> None:
        for name in self._present() - kept:
            (self._folder / name).unlink()
            for parent in Path(name).parents[:-1]:
                if not any((self._folder / parent).iterdir()):
                    (self._folder / parent).rmdir()

    def _already_stored(self, file: NewFile, receipt: Receipt | None) -> ArtifactFile | None:
        path = self._folder / file.path
        if (
            not path.is_file()
            or path.stat().st_size != file.size
            or path.resolve() != self._folder.resolve() / file.path
        ):
            return None
        if not (known := known_in_advance(file, receipt)) or not layout.holds(self._folder, known):
            return None
        # A killed job wrote this file and may not have flushed it. After a power cut, the manifest must not outlive a
        # file that it lists.
        _flush(path)
        return known

    def _read_draft(self) -> Draft:
        draft = layout.decode_draft(self._draft.read_bytes()) if self._draft.exists() else None
        return draft or Draft("", frozenset())

    def _write_draft(self, data: bytes) -> None:
        new = self._folder / f"{DRAFT_NAME}.new"
        new.write_bytes(data)
        _flush(new)
        new.replace(self._draft)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Locks the folder itself, since a lock file would be a stray file in the artifact."""
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise Retry("DestinationBusy", f"Another job is writing to {self._folder}. Let it finish.") from error
            yield
        finally:
            os.close(descriptor)


def _store(file: NewFile, target: Path) -> ArtifactFile:
    target.parent.mkdir(parents=True, exist_ok=True)
    reader, flushed = HashingReader(file), 0
    with closing(reader.chunks), target.open("wb") as output, ThreadPoolExecutor(1) as disk:
        flushing = disk.submit(lambda: None)
        for chunk in reader.chunks:
            output.write(chunk)
            # Flushing along the way keeps the disk from starting its work only after the last chunk.
            if flushing.done() and output.tell() - flushed >= _FLUSH_BYTES:
                flushing.result()
                flushing, flushed = disk.submit(os.fsync, output.fileno()), output.tell()
        flushing.result()
        output.flush()
        os.fsync(output.fileno())
    return reader.result()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
