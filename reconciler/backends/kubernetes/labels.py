"""The labels and annotations by which a fleet knows its objects again."""

from typing import Any, TypeVar

import msgspec

from reconciler.core.types.plans import Document
from reconciler.core.types.world import Attempt
from reconciler.stored.v1.codec import copy_if_set
from reconciler.stored.v1.jobs import StoredAttempt

FLEET = "reconciler/fleet"
JOB = "batch.kubernetes.io/job-name"
PREDICTOR = "serving.kserve.io/inferenceservice"
# The workload's name, on its companions and on the pods of a Deployment.
WORKLOAD = "reconciler/workload"
# The workload's name, on its sleep note.
SLEEPER = "reconciler/sleeper"

# Annotations, since an id may end in a character that a label's value may not.
SUBMISSION = "reconciler/submission"
ARTIFACT = "reconciler/artifact"
SERVICE_HASH = "reconciler/service-hash"
FIELDS = "reconciler/fields"
PIN = "reconciler/pin"
PLAN = "reconciler/plan"
ATTEMPT = "reconciler/attempt"
PROMOTION = "reconciler/promotion"
ROUTE = "reconciler/route"
SPLIT = "reconciler/split"
SLEEP = "reconciler/sleep"

T = TypeVar("T")


def dig(document: Any, *path: str) -> Any:
    """None where the path ends early."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def name_of(document: Document) -> str:
    return str(document["metadata"]["name"])


def annotation(document: Document, key: str) -> str:
    return dig(document, "metadata", "annotations", key) or ""


def decoded(document: Document, key: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(annotation(document, key), type=kind)
    except msgspec.DecodeError:
        return None


def attempt_of(job: Document) -> Attempt | None:
    return copy_if_set(Attempt, decoded(job, ATTEMPT, StoredAttempt))


def annotated(document: Document, values: dict[str, object]) -> Document:
    """A copy, with each value that is no text as JSON."""
    texts = {key: v if isinstance(v, str) else msgspec.json.encode(v).decode() for key, v in values.items()}
    metadata = document["metadata"]
    return document | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | texts}}
