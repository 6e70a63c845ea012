"""Keeps cached objects small, by dropping the fields that nothing reads and by sharing equal parts."""

import sys
from functools import lru_cache
from typing import Any

import msgspec

from reconciler.backends.kubernetes import labels
from reconciler.core.types.plans import Document

_SHARED_BYTES = 320
_IDENTITY = dict.fromkeys(("name", "uid", "generation", "creationTimestamp", "deletionTimestamp"))
_OWN = _IDENTITY | dict.fromkeys(("namespace", "labels", "annotations", "finalizers"))
_CHILD = _IDENTITY | {
    "labels": dict.fromkeys((labels.PREDICTOR, labels.WORKLOAD)),
    "annotations": dict.fromkeys((labels.SUBMISSION, labels.ARTIFACT, labels.SERVICE_HASH)),
    "ownerReferences": {"uid": None},
}
_CONTAINER = dict.fromkeys(("name", "image", "ready", "restartCount", "state", "lastState"))
_APPLIED = {"metadata": _OWN, "spec": None}
_WHOLE = _APPLIED | {"status": None}
# The fields to keep, by the resource's plural. None keeps everything below a field.
_KEPT: dict[str, Document] = {
    "inferenceservices": _WHOLE,
    "jobs": _WHOLE,
    "deployments": {
        "metadata": _CHILD,
        "spec": {"template": {"spec": {"containers": dict.fromkeys(("name", "image", "command", "args"))}}},
        "status": None,
    },
    "pods": {
        "metadata": _CHILD,
        "spec": {"containers": {"resources": {"limits": None}}},
        "status": dict.fromkeys(("phase", "reason", "message", "conditions"))
        | dict.fromkeys(("initContainerStatuses", "containerStatuses"), _CONTAINER),
    },
}


def slimmed(plural: str, live: Document, kept: Document | None = None) -> Document:
    """A live object with only the fields `kept`, or those that the backend reads. It must never be changed."""
    is_own_deployment = plural == "deployments" and not labels.dig(live, "metadata", "labels", labels.PREDICTOR)
    return shared(_only(live, kept or (_WHOLE if is_own_deployment else _KEPT.get(plural, _APPLIED))))


def shared(document: Document) -> Document:
    """An equal document that shares its small parts with other documents, and so must never be changed."""
    return {sys.intern(key): _shared(value) for key, value in document.items()}


def _shared(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    if len(text := msgspec.json.encode(value)) <= _SHARED_BYTES:
        return _decoded(text)
    return shared(value) if isinstance(value, dict) else [_shared(item) for item in value]


@lru_cache(maxsize=2048)
def _decoded(text: bytes) -> Any:
    return msgspec.json.decode(text)


def _only(value: Any, fields: Document | None) -> Any:
    if fields is None or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_only(item, fields) for item in value]
    return {key: _only(value[key], below) for key, below in fields.items() if key in value}
