"""The status branch: reading its entries, and committing new ones."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import msgspec

from reconciler.core.placement import Placement
from reconciler.core.types.desired import ControllerState, StoredStatus
from reconciler.core.types.record import Record, dump_yaml, load_record
from reconciler.faults import CannotRun
from reconciler.git.plumbing.blobs import BATCH, Blob
from reconciler.git.plumbing.mirror import Mirror, PushRejected, Refs
from reconciler.git.status.history import commit_message, is_transition
from reconciler.git.status.overview import Overview
from reconciler.spec.settings import GitSettings

PUSH_TRIES = 8
MAX_RECORD_BYTES = 4 * 1024 * 1024
_RECORD_PATH = re.compile(r"status/([A-Za-z0-9_.~%-]+)\.yaml")
_PLACEMENT = "status/fleet.json"
_Blobs = tuple[Blob, Blob | None]  # a record, and the memory beside it
T = TypeVar("T")


@dataclass(frozen=True)
class Status:
    commit: str | None
    entries: Mapping[str, StoredStatus]
    placement: Placement | None


@dataclass(frozen=True)
class _Format:
    format: int


class StatusBranch:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._status = Status(None, {}, None)
        self._parsed: dict[_Blobs, StoredStatus | None] = {}
        self._overview = Overview()

    def fetch(self, refs: Refs, branch: str) -> Status:
        advertised = refs.branches.get(branch)
        return self.read(advertised and self._mirror.fetch(f"refs/heads/{branch}", advertised))

    def commit(self, git: GitSettings, changed: Mapping[str, StoredStatus], placement: Placement) -> Status:
        """Builds on the fetched tip and, if someone else pushed first, on theirs."""
        author = f"{git.author_name} <{git.author_email}>"
        moved: dict[bool, list[Record]] = {True: [], False: []}
        for id, entry in changed.items():
            old = self._status.entries.get(id)
            moved[is_transition(old.record if old else None, entry.record)].append(entry.record)
        message = commit_message(moved[True], moved[False])
        files: dict[str, bytes | None] = {_PLACEMENT: _json(placement)}
        for id, entry in changed.items():
            files[f"status/{id}.yaml"] = dump_yaml(entry.record)
            files[f"status/loop/{id}.json"] = _json(entry.state)
            if entry.rendered or not entry.state.rendered:  # an entry that was read back lacks its manifests
                files[f"status/rendered/{id}.yaml"] = dump_yaml(*entry.rendered) if entry.rendered else None
        for tries_left in reversed(range(PUSH_TRIES)):
            status = self._status
            files["status/README.md"] = self._overview.render({**status.entries, **changed}).encode()
            try:
                return self.read(self._mirror.push_commit(git.status_branch, status.commit, author, message, files))
            except PushRejected:
                if not tries_left or self.fetch(self._mirror.refs(), git.status_branch).commit == status.commit:
                    raise
                if all(self._status.entries.get(id) == entry for id, entry in changed.items()):
                    break  # the push went through, and its reply was lost
        return self._status

    def read(self, commit: str | None) -> Status:
        """Parses only the entries that differ from those of the last read."""
        if commit == self._status.commit:
            return self._status
        tree = self._mirror.tree(commit, "status") if commit else {}
        files = {
            match[1]: (blob, tree.get(f"status/loop/{match[1]}.json"))
            for path, blob in tree.items()
            if (match := _RECORD_PATH.fullmatch(path))
        }
        parsed = {blobs: self._parsed[blobs] for blobs in files.values() if blobs in self._parsed}
        unread = [blobs for blobs in files.values() if blobs not in parsed]
        for start in range(0, len(unread), BATCH):
            batch = unread[start : start + BATCH]
            data = self._contents(blob for blobs in batch for blob in blobs)
            parsed |= {(record, memory): _entry(data[record], data[memory]) for record, memory in batch}
        entries = {id: e for id, blobs in files.items() if (e := parsed[blobs]) and e.record.submission_id == id}
        placement = tree.get(_PLACEMENT)
        self._status = Status(commit, entries, _decode(self._contents([placement])[placement], Placement))
        self._parsed = parsed
        return self._status

    def _contents(self, blobs: Iterable[Blob | None]) -> dict[Blob | None, bytes]:
        """A file that is absent or too large is empty."""
        found = self._mirror.read(filter(None, blobs), MAX_RECORD_BYTES + 1)
        return {None: b"", **{blob: data if len(data) <= MAX_RECORD_BYTES else b"" for blob, data in found.items()}}


def _entry(record_data: bytes, memory_data: bytes) -> StoredStatus | None:
    record, written = load_record(record_data), _decode(memory_data, _Format)
    if written and written.format > ControllerState().format:
        raise CannotRun(f"the status branch has format {written.format}, from a newer reconciler; upgrade this one")
    return (
        StoredStatus(record, _decode(memory_data, ControllerState) or ControllerState())
        if record and _is_sound(record)
        else None
    )


def _decode(data: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _is_sound(record: Record) -> bool:
    """Whether a hand has spared the fields that are parsed, or written unescaped into commit messages."""
    try:
        datetime.fromisoformat(record.timestamp)
    except ValueError:
        return False
    forms = (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", record.timestamp), (r"\w*", record.reason + record.source_commit)
    return all(re.fullmatch(form, text) for form, text in forms)


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
