"""A model on the Hugging Face Hub, or in its cache when the Hub cannot be asked."""

import hashlib
import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, ModelInfo, constants, hf_hub_download, try_to_load_from_cache

from reconciler.faults import Fault, Outage, Retry, Terminal
from reconciler.hub.checkpoint import Checkpoint, Opener, open_checkpoint
from reconciler.hub.contents import ADAPTER_CONFIG, CONFIG
from reconciler.hub.download import HubFile
from reconciler.hub.errors import asking_hub, revision_not_found
from reconciler.hub.folder import CachedSource
from reconciler.hub.shards import read_header
from reconciler.hub.source import COMMIT, DamagedCache, cached_sha256, measured
from reconciler.lanes import Window
from reconciler.streams import Chunks, of_file

TIMEOUT_SECONDS = 15.0

# The client's warnings are silenced, since the ones that matter reach the user as faults.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


class HubSource:
    """A `Source` over one commit of a Hub repository, which checks downloads against the hashes that the Hub lists."""

    def __init__(self, repo: str, revision: str | None, info: ModelInfo) -> None:
        self.repo = repo
        self.commit = str(info.sha)
        self.names = frozenset(file.rfilename for file in info.siblings or ())
        self._revision = revision
        self._fetched: dict[str, Path] = {}
        self._files = {
            file.rfilename: HubFile(repo, self.commit, file.rfilename, file.size, TIMEOUT_SECONDS)
            for file in info.siblings or ()
        }
        self._hashes = {file.rfilename: file.lfs.sha256 for file in info.siblings or () if file.lfs and file.lfs.sha256}
        self._git_ids = {file.rfilename: file.blob_id for file in info.siblings or () if file.blob_id and not file.lfs}
        self._damaged: set[str] = set()

    def read(self, name: str, limit: int) -> bytes:
        if name in self._fetched:
            with self._fetched[name].open("rb") as file:
                return file.read(limit)
        data = self._files[name].start(limit)
        if sha256 := self._files[name].sha256:
            self._hashes.setdefault(name, sha256)
        return data

    def size(self, name: str) -> int | None:
        return self._fetched[name].stat().st_size if name in self._fetched else self._files[name].size

    def fetch(self, name: str) -> Path:
        try:
            return self._download(name, afresh=False)
        except (Terminal, Retry) as fault:
            if fault.reason not in ("CorruptWeights", "HashMismatch"):
                raise
        # The damage may be in our cache alone.
        return self._download(name, afresh=True)

    def local(self, name: str) -> Path | None:
        cached = try_to_load_from_cache(self.repo, name, revision=self.commit)
        return Path(cached) if isinstance(cached, str) and name not in self._damaged else None

    def stream(self, name: str, size: int, window: Window) -> Chunks:
        check = partial(self._check, name)
        if not (cached := self.local(name)):
            yield from measured(self._files[name].stream(size, window), self.repo, name, size, check)
            return
        try:
            yield from measured(of_file(cached), self.repo, name, size, check)
        except (Fault, OSError) as error:
            self._damaged.add(name)
            raise DamagedCache("DamagedCache", f"the cached {name} is damaged, so it is read from the Hub") from error

    def sha256(self, name: str) -> str | None:
        return self._hashes.get(name)

    def identity(self, name: str) -> str:
        return f"{self.repo}/{self.commit}/{name}"

    def stamp(self) -> Hashable:
        return constants.ENDPOINT, self.commit

    def version(self, names: Sequence[str]) -> str:
        return self.commit

    def confirm(self) -> None:
        """Records the branch's commit in the cache, for offline use. A commit never changes, so nothing is checked."""
        if self._revision is None or not COMMIT.fullmatch(self._revision):
            name = CONFIG if CONFIG in self.names else ADAPTER_CONFIG
            with suppress(Fault), asking_hub(self.repo, self._revision, name):
                hf_hub_download(self.repo, name, revision=self._revision)

    def _download(self, name: str, afresh: bool) -> Path:
        with asking_hub(self.repo, self.commit, name):
            path = Path(hf_hub_download(self.repo, name, revision=self.commit, force_download=afresh))
        self._fetched[name] = path
        if name.endswith(".safetensors"):
            read_header(self, name)
        if sha256 := cached_sha256(path):
            self._hashes.setdefault(name, sha256)
        with path.open("rb") as file:
            if name in self._hashes:
                self._check(name, hashlib.file_digest(file, "sha256").hexdigest())
            elif name in self._git_ids:
                blob = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
                if hashlib.file_digest(file, lambda: blob).hexdigest() != self._git_ids[name]:
                    raise self._mismatch(name)
        return path

    def _check(self, name: str, sha256: str) -> None:
        if self._hashes.setdefault(name, sha256) != sha256:
            raise self._mismatch(name)

    def _mismatch(self, name: str) -> Retry:
        return Retry(
            "HashMismatch",
            f"{name} of {self.repo} does not have the hash that the Hub states for it. "
            "If it happens again, check the mirror or proxy in between, or upload the file again.",
        )


def pin(repo: str, revision: str | None) -> str:
    """The commit that `revision` points to on the Hub, or in the cache if offline mode is on."""
    try:
        return str(_model_info(repo, revision).sha)
    except Outage as outage:
        return _open_cached(repo, revision, outage).model.commit


def open_repo(repo: str, revision: str | None, opener: Opener = open_checkpoint) -> Checkpoint:
    """Opens a model on the Hub. In an outage, a full commit hash or offline mode falls back on the cache."""
    try:
        info = _model_info(repo, revision)
        source = HubSource(repo, revision, info)
        # Only the Hub's parameter count is right for weights that are packed several to a stored value.
        return opener(source, lambda _: source.commit, info.safetensors.total if info.safetensors else None)
    except Outage as outage:
        return _open_cached(repo, revision, outage)


def _model_info(repo: str, revision: str | None) -> ModelInfo:
    try:
        with asking_hub(repo, revision):
            info = HfApi().model_info(repo, revision=revision, timeout=TIMEOUT_SECONDS, files_metadata=True)
    except Terminal as fault:
        if revision is None or fault.reason != "ModelNotFound":
            raise
        # A mirror does not say whether the repo or the revision is missing, and may list a commit only under its
        # branch's name.
        info = _model_info(repo, None)
        if info.sha != revision.lower():
            raise revision_not_found(repo, revision) from fault
    if not COMMIT.fullmatch(info.sha or ""):
        raise Outage("HubUnavailable", f"{constants.ENDPOINT} names no commit for {repo}. Check HF_ENDPOINT.")
    return info


def _open_cached(repo: str, revision: str | None, outage: Outage) -> Checkpoint:
    """Opens a model from the Hub's cache, or re-raises `outage`.

    The cache only knows where a branch once pointed, so it is used only for a full commit hash or in offline mode.
    """
    if not (constants.is_offline_mode() or COMMIT.fullmatch(revision or "")):
        raise outage
    configs = (try_to_load_from_cache(repo, name, revision=revision) for name in (CONFIG, ADAPTER_CONFIG))
    if (config := next((path for path in configs if isinstance(path, str)), None)) is None:
        raise outage
    source = CachedSource(Path(config).parent, repo)
    try:
        return open_checkpoint(source, lambda _: source.root.name)
    except Terminal:
        # A file that is missing from the cache is no evidence against the model.
        raise outage from None
