"""Names of live objects: valid DNS labels, and distinct for distinct ids."""

import re

from reconciler.core.digests import digest

MAX_WORKLOAD_NAME = 32
# KServe joins a name, "-predictor-" and the namespace into one DNS label.
MAX_NAME_AND_NAMESPACE = 52
# No submission's id has a colon.
_SHARED = "shared:"


def shared_owner(repo: str) -> str:
    """What stands for a submission's id on a model's shared workloads: their owner, and their server's own name."""
    return f"{_SHARED}{repo.rpartition('/')[2].lower()}"


def is_shared(owner: str) -> bool:
    return owner.startswith(_SHARED)


def workload_name(fleet: str, id: str, workload_hash: str, namespace: str = "") -> str:
    length = min(MAX_WORKLOAD_NAME, MAX_NAME_AND_NAMESPACE - len(namespace))
    return _name(id, digest(fleet, id, workload_hash)[:10], length)


def address_name(fleet: str, id: str) -> str:
    return _name(id, digest(fleet, id)[:8], 63)


def published_repo(owner: str, repo: str, quantization: str) -> str:
    """The Hub repo that an artifact is published as. A name there has at most 96 characters."""
    ending = f"-{quantization.upper()}"
    return f"{owner}/{repo.rpartition('/')[2][: 96 - len(ending)].rstrip('-.')}{ending}"


def _name(id: str, suffix: str, length: int) -> str:
    """Many ids give one label, as a_b and a-b do. The suffix tells them apart."""
    label = re.sub(r"[^a-z0-9]+", "-", id)
    label = label if label[:1].isalpha() else f"m{label}"
    return f"{label[: length - len(suffix) - 1].rstrip('-')}-{suffix}"
