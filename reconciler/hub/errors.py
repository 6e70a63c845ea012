"""Translates the Hub client's errors into faults."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import constants, errors

from reconciler.faults import Fault, Outage, Terminal


@contextmanager
def asking_hub(repo: str, revision: str | None, name: str | None = None) -> Iterator[None]:
    """Turns the Hub client's errors inside the block into faults. `name` is the file that is requested, if any."""
    try:
        yield
    except errors.HFValidationError as error:
        raise Terminal("ModelNotFound", f"{repo!r} is not a name on the Hub: {error}") from error
    except errors.LocalEntryNotFoundError as error:
        raise _fault(error.__cause__ or error, repo, revision, name) from error
    except (httpx2.HTTPError, errors.OfflineModeIsEnabled, json.JSONDecodeError) as error:
        raise _fault(error, repo, revision, name) from error


def revision_not_found(repo: str, revision: str | None) -> Terminal:
    return Terminal(
        "RevisionNotFound", f"{repo} has no branch, tag or commit {revision!r}. Correct revision, or leave it out."
    )


def _fault(error: BaseException, repo: str, revision: str | None, name: str | None) -> Fault:
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.OfflineModeIsEnabled):
        return Outage(
            "HubOffline", f"Offline mode is on, and the cache does not hold all of {repo}. Unset HF_HUB_OFFLINE."
        )
    # `GatedRepoError` is a subclass of `RepositoryNotFoundError`, so it is checked first.
    if isinstance(error, errors.GatedRepoError):
        return Terminal(
            "ModelGated",
            f"{repo} is gated. Ask for access at {constants.ENDPOINT}/{repo}, "
            "and set HF_TOKEN to a token of the account that has it.",
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return revision_not_found(repo, revision)
    if status == 429 or isinstance(error, errors.EgressLimitError):
        return Outage("HubRateLimited", "The Hub is limiting our requests. Wait, or set HF_TOKEN for a higher limit.")
    if status in (403, 404) and name:
        return Terminal(
            "FileUnavailable",
            f"The Hub lists {name} in {repo} but will not serve it (HTTP {status}). "
            "Check that HF_TOKEN may read the model, and that a mirror holds all its files.",
        )
    if status in (403, 404) or isinstance(error, errors.RepositoryNotFoundError):
        return Terminal(
            "ModelNotFound",
            f"{repo} does not exist at {constants.ENDPOINT}, or is private. "
            "Check the spelling; for a private model, set HF_TOKEN to a token that may read it.",
        )
    if status == 401:
        return Outage("HubTokenRefused", "The Hub refuses our token. Set HF_TOKEN to a valid one, or unset it.")
    cause = f"HTTP {status}" if status else f"{type(error).__name__}: {error}"
    return Outage(
        "HubUnavailable",
        f"The Hub at {constants.ENDPOINT} gave no usable answer for {repo} ({cause}). Check the network, or wait.",
    )
