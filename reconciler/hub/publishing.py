"""The Hub operations that publishing needs: looking up a repository, creating it and committing to it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, errors, hf_hub_url
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from reconciler.faults import Fault, Outage, Retry, Terminal
from reconciler.hub.errors import asking_hub
from reconciler.hub.remote import TIMEOUT_SECONDS
from reconciler.hub.source import COMMIT

_LICENCE_KEYS = ("license", "license_name", "license_link")


@dataclass(frozen=True)
class Listed:
    """A file as the Hub lists it. The Hub gives the SHA-256 of large files only, and a mirror may give nothing."""

    size: int | None
    sha256: str | None


@dataclass(frozen=True)
class Repo:
    """A Hub repository at one commit. `private` and `gated` are None if the Hub does not say."""

    name: str
    commit: str
    private: bool | None
    gated: bool | None
    licence: dict[str, str | list[str]]
    files: dict[str, Listed]

    def read(self, name: str, limit: int) -> bytes:
        url, data = hf_hub_url(self.name, name, revision=self.commit), bytearray()
        with (
            asking_hub(self.name, self.commit, name),
            get_session().stream("GET", url, headers=build_hf_headers(), timeout=TIMEOUT_SECONDS) as response,
        ):
            hf_raise_for_status(response)
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) >= limit:
                    break
        return bytes(data[:limit])


def look_up(name: str, revision: str | None = None) -> Repo | None:
    """Looks up a repository, or returns None if it does not exist or is hidden from our token.

    A repository that has moved is returned under its new name.
    """
    try:
        with asking_hub(name, revision):
            info = HfApi().model_info(name, revision=revision, files_metadata=True, timeout=TIMEOUT_SECONDS)
    except Terminal:
        return None
    if not COMMIT.fullmatch(info.sha or ""):
        raise Outage("HubUnavailable", f"{constants.ENDPOINT} names no commit for {name}. Check HF_ENDPOINT.")
    card = vars(info.card_data) if info.card_data else {}
    return Repo(
        info.id,
        str(info.sha),
        info.private,
        None if info.gated is None else bool(info.gated),
        {key: card[key] for key in _LICENCE_KEYS if card.get(key)},
        {file.rfilename: Listed(file.size, file.lfs.sha256 if file.lfs else None) for file in info.siblings or ()},
    )


def create(name: str, *, private: bool) -> None:
    """Creates a repository. If it already exists it is left as it is, and may be public."""
    with _writing(name):
        HfApi().create_repo(name, private=private, exist_ok=True)


def commit(repo: Repo, files: Mapping[str, Path | bytes], deleted: Collection[str], message: str) -> None:
    """Adds and deletes files in one atomic commit, which fails if the branch has moved since `repo` was looked up."""
    with _writing(repo.name):
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(name, is_folder=False) for name in sorted(deleted)),
            *(CommitOperationAdd(name, content) for name, content in files.items()),
        ]
        HfApi().create_commit(repo.name, operations, commit_message=message, parent_commit=repo.commit)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, OSError, RuntimeError, ValueError) as error:
        raise _fault(error, name) from error


def _fault(error: BaseException, name: str) -> Fault:
    # The client wraps a failed upload in a RuntimeError, and a refused card in a ValueError.
    cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
    # The error's own text is never shown, since it can quote a signed URL.
    said = (
        f": {cause.server_message[:300]}" if isinstance(cause, errors.HfHubHTTPError) and cause.server_message else ""
    )
    detail = f"HTTP {status}{said}" if status else type(cause).__name__
    if isinstance(error, errors.HFValidationError):
        return Terminal("InvalidOwner", f"{name!r} cannot be a name on the Hub. Give a user or an organization.")
    if status == 429:
        return Outage("HubRateLimited", "The Hub is limiting our requests. Wait.")
    if status in (402, 413, 507) or "storage limit" in said.lower():
        return Outage("HubQuotaExceeded", f"The Hub has no room for {name} ({detail}). Free space, or raise the quota.")
    if status in (401, 403, 404):
        return Outage(
            "PublishDenied",
            f"The Hub does not let us write to {name} ({detail}). "
            f"Check that {name.partition('/')[0]} exists, and set HF_TOKEN to a token that may write there.",
        )
    if status in (409, 412):
        return Retry("PublishConflict", f"Somebody else changed {name} during the upload. Try again.")
    if status in (400, 422):
        return Terminal(
            "PublishRejected", f"The Hub rejects what we sent for {name} ({detail}). Mend that, or publish it by hand."
        )
    return Outage(
        "HubUnavailable", f"The upload of {name} to {constants.ENDPOINT} failed ({detail}). Check the network, or wait."
    )
