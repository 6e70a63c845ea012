"""Reports submissions' transitions as Kubernetes Events."""

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client import api, kinds
from reconciler.core.types.record import Record

MAX_MESSAGE = 1000


class Events:
    """Creates Events. A submission is not a cluster object, so they refer to it by the made-up kind `Submission`."""

    def __init__(self, namespace: str, fleet: str) -> None:
        self._namespace, self._fleet = namespace, fleet
        self._api: api.Api | None = None

    def create(self, record: Record, reason: str, message: str, *, warning: bool) -> None:
        self._api = self._api or api.Api(self._namespace)
        event = {
            "metadata": {"generateName": "reconciler-", "labels": {labels.FLEET: self._fleet}},
            "involvedObject": {"kind": "Submission", "namespace": self._namespace, "name": record.submission_id},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:MAX_MESSAGE],
            "source": {"component": "reconciler"},
            "firstTimestamp": record.timestamp,
            "lastTimestamp": record.timestamp,
            "count": 1,
        }
        self._api.request("POST", kinds.EVENTS, body=event)
