"""Publishes a finished artifact to the Hub, and finds a published one that can be reused instead of packing."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from reconciler import hub
from reconciler.core.names import published_repo
from reconciler.core.types.artifact import ArtifactFile
from reconciler.faults import Fault, Outage, Retry, Terminal
from reconciler.hub.source import COMMIT
from reconciler.packing.provenance import CARD_NAME, PROVENANCE_NAME, Origin, Provenance, model_card
from reconciler.store import open_artifact
from reconciler.store.verify import stored_manifest

if TYPE_CHECKING:
    # The Hub's client is slow to import, and packing a folder never needs it.
    from reconciler.hub.publishing import Repo

_OWNER = re.compile(r"\w+([.-]\w+)*", re.ASCII)
# The Hub adds this file to every new repo.
_ATTRIBUTES = ".gitattributes"
_MAX_READ_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Published:
    """A published model that can be reused. `checkpoint` is copied as it is, and the copy must match `files`."""

    checkpoint: hub.Checkpoint
    files: tuple[ArtifactFile, ...]


@dataclass(frozen=True)
class Publication:
    """The result of `publish`. `pushed` is False if the repo already held an equivalent artifact."""

    repo: str
    private: bool
    pushed: bool


def find_published(
    source: hub.Checkpoint, quantization: str, calibration_sha256: str | None, owner: str
) -> Published | None:
    """Finds a complete repo of `owner` that was packed from the same origin.

    Returns None if there is none, or if the Hub cannot be asked.
    """
    if quantization == "none":
        return None
    origin = Origin(source.model.repo, source.model.commit, quantization, calibration_sha256)
    try:
        repo = _target(published_repo(owner, origin.repo, quantization))
        return _reusable(repo, _provenance(repo), origin) if repo else None
    except Fault:
        return None


def publish(url: str, owner: str, progress: Callable[[str], None]) -> Publication:
    """Pushes the artifact at `url` to a repo of `owner`, unless that repo already holds an equivalent artifact."""
    from reconciler.hub import publishing as repos

    if not _OWNER.fullmatch(owner):
        raise Terminal("InvalidOwner", f"{owner!r} is no owner on the Hub. Give a user or an organization, as in acme.")
    manifest = stored_manifest(url)
    if manifest.base:
        raise Terminal("NothingToPublish", f"{url} is a LoRA adapter. Only quantized models are published.")
    if manifest.quantization == "none":
        raise Terminal("NothingToPublish", f"{url} is a plain copy of its source. Only quantized models are published.")
    provenance = Provenance.of(manifest)
    origin = provenance.origin
    name = published_repo(owner, origin.repo, origin.quantization)

    progress(f"looking at {origin.repo} and {name}")
    source = repos.look_up(origin.repo, origin.commit) if COMMIT.fullmatch(origin.commit) else None
    secrecy = _why_private(origin, source)
    if repo := _target(name):
        present = _check_target(repo, origin, secrecy)
        if _reusable(repo, present, origin):
            return Publication(name, bool(repo.private), pushed=False)

    with TemporaryDirectory(prefix="reconciler-publish-") as scratch:
        progress(f"reading {len(manifest.files)} files, {manifest.size / 1e6:,.0f} MB")
        folder = open_artifact(url).download(Path(scratch))
        if stored_manifest(str(folder)) != manifest:
            raise Retry("ArtifactChanged", f"{url} was packed again while it was read. Try again.")
        if not repo:
            repos.create(name, private=bool(secrecy))
        # The repo is checked again: reading took time, and somebody else may have created it with another visibility.
        if not (repo := _target(name)):
            raise Outage("PublishDenied", f"{name} cannot be read. Set HF_TOKEN to a token that may read and write it.")
        _check_target(repo, origin, secrecy)

        files: dict[str, Path | bytes] = {file.path: folder / file.path for file in manifest.files}
        files[CARD_NAME] = model_card(name, provenance, source.licence if source else {})
        files[PROVENANCE_NAME] = provenance.encode()
        progress(f"uploading {manifest.size / 1e6:,.0f} MB to {name}")
        stale = repo.files.keys() - files.keys() - {_ATTRIBUTES}
        repos.commit(repo, files, stale, f"Publish {origin.quantization} of commit {origin.commit[:12]}")
    return Publication(name, bool(repo.private), pushed=True)


def _why_private(origin: Origin, source: "Repo | None") -> str | None:
    """Why the published copy must be private, or None if the Hub says explicitly that the source is open to all."""
    if not COMMIT.fullmatch(origin.commit):
        return "comes from a folder"
    if source and source.private:
        return "is private"
    if source and source.gated:
        return "is gated"
    if source and source.private is False and source.gated is False:
        return None
    return "is not known to be public"


def _target(name: str) -> "Repo | None":
    from reconciler.hub.publishing import look_up

    repo = look_up(name)
    # The old name of a repo that was moved leads to the new one, which may be another owner's.
    return repo if repo and repo.name.lower() == name.lower() else None


def _check_target(repo: "Repo", origin: Origin, secrecy: str | None) -> Provenance | None:
    """Returns the repo's provenance, or raises if we must not write to the repo.

    An empty repo, as a killed job leaves it, may be written to.
    """
    present = _provenance(repo)
    way_out = "Rename or delete it, or publish to another owner."
    if present is None and repo.files.keys() - {_ATTRIBUTES}:
        raise Terminal("RepoTaken", f"{repo.name} exists and has no {PROVENANCE_NAME} that we can read. {way_out}")
    if present and present.origin.repo != origin.repo:
        raise Terminal("RepoTaken", f"{repo.name} was made from {present.origin.repo!r}, not {origin.repo}. {way_out}")
    if secrecy and not repo.private:
        raise Terminal(
            "WouldBePublic",
            f"{origin.repo} {secrecy}, and {repo.name} is not private. Make it private, or publish to another owner.",
        )
    return present


def _provenance(repo: "Repo") -> Provenance | None:
    return Provenance.decode(repo.read(PROVENANCE_NAME, _MAX_READ_BYTES)) if PROVENANCE_NAME in repo.files else None


def _reusable(repo: "Repo", provenance: Provenance | None, origin: Origin) -> Published | None:
    if not provenance or provenance.origin != origin or not all(_holds(repo, file) for file in provenance.files):
        return None
    try:
        checkpoint = hub.open_model(repo.name, repo.commit, ())
    except Terminal:
        return None
    # A file that was added since, such as a chat template, would be copied too.
    if set(checkpoint.contents.files) != {file.path for file in provenance.files}:
        return None
    return Published(checkpoint, provenance.files)


def _holds(repo: "Repo", file: ArtifactFile) -> bool:
    listed = repo.files.get(file.path)
    if listed is None or listed.size not in (None, file.size):
        return False
    if listed.sha256:
        return listed.sha256 == file.sha256
    # Only a mirror lists a large file without its hash. Such a file is checked as it is copied.
    return file.size > _MAX_READ_BYTES or hashlib.sha256(repo.read(file.path, file.size + 1)).hexdigest() == file.sha256
