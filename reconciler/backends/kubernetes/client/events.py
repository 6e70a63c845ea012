"""Reports submissions' transitions as Kubernetes Events."""

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client import api, kinds
from reconciler.core.types.record import Record
from reconciler.spec.route import route_of

MAX_MESSAGE = 1000


class Events:
    """Creates Events. They refer to the made-up kinds `Submission` and `Route`, which are no cluster objects."""

    def __init__(self, namespace: str, fleet: str) -> None:
        self._namespace, self._fleet = namespace, fleet
        self._api: api.Api | None = None

    def create(self, record: Record, reason: str, message: str, *, warning: bool) -> None:
        self._api = self._api or api.Api(self._namespace)
        route = route_of(record.submission_id)
        kind, name = ("Route", route) if route else ("Submission", record.submission_id)
        event = {
            "metadata": {"generateName": "reconciler-", "labels": {labels.FLEET: self._fleet}},
            "involvedObject": {"kind": kind, "namespace": self._namespace, "name": name},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:MAX_MESSAGE],
            "source": {"component": "reconciler"},
            "firstTimestamp": record.timestamp,
            "lastTimestamp": record.timestamp,
            "count": 1,
        }
        self._api.request("POST", kinds.EVENTS, body=event)
