"""Leader election with a Lease, following client-go's rules: no clock is compared with another machine's."""

import secrets
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from reconciler.backends.kubernetes.client.api import Api, Conflict
from reconciler.backends.kubernetes.client.kinds import LEASES
from reconciler.core.types.plans import Document
from reconciler.faults import Fault, Outage


@dataclass(frozen=True)
class Timing:
    """The timing of a Lease, in seconds.

    A leader that has not renewed for `give_up` stops, well before another may take over at `duration`.
    """

    duration: int = 15
    give_up: float = 10
    renew_every: float = 2


class Lease:
    """A fleet's leader lock, which a background thread renews while it is held."""

    def __init__(self, api: Api, fleet: str, timing: Timing = Timing()) -> None:
        self._api = api
        self._name = f"reconciler-{fleet}"
        self._timing = timing
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until = 0.0
        self._mine: Document | None = None
        self._observed: tuple[object, float] = (None, 0.0)
        self._seen_alive = False
        self._writing = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._renew, name="lease", daemon=True).start()

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    def claim(self) -> bool:
        """Acquires the Lease, and returns whether it was won just now. Raises while another controller holds it."""
        if self.held:
            return False
        with self._writing:
            lease = self._api.get(LEASES, self._name)
            self._wait_for_holder((lease or {}).get("spec", {}), lease is None)
            try:
                self._write(lease)
            except Conflict:
                raise Outage("LeaseHeld", f"another controller has just taken the Lease {self._name}") from None
        return True

    def close(self) -> None:
        """Releases the Lease, so that another controller can take over at once."""
        self._closed.set()
        with self._writing, suppress(Fault):
            held, self._held_until = self.held, 0.0
            if held and self._mine:
                freed = self._mine | {"spec": self._mine["spec"] | {"holderIdentity": ""}}
                self._api.request("PUT", LEASES, self._name, body=freed, seconds=self._timing.renew_every)
        self._api.close()

    def _wait_for_holder(self, spec: Document, absent: bool) -> None:
        holder, now = spec.get("holderIdentity"), time.monotonic()
        before, since = self._observed
        if absent and before is not None:
            holder = "a controller whose Lease was deleted"  # it may not have noticed yet
        elif not holder or holder == self._identity:
            self._observed = (None, 0.0)
            return
        if before != (observed := (holder, spec.get("renewTime"))):
            self._seen_alive, self._observed, since = before is not None, (observed, now), now
        if now - since < spec.get("leaseDurationSeconds", self._timing.duration):
            where = f"the Lease {self._api.namespace}/{self._name}"
            if self._seen_alive:
                raise Outage("NotLeader", f"another controller runs this fleet: {holder} holds {where}")
            raise Outage("LeaseHeld", f"{holder} holds {where}; this controller takes over if it is not renewed")
        self._observed = (None, 0.0)

    def _write(self, lease: Document | None) -> None:
        # The time has all six digits, since the server refuses one without microseconds.
        began, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = (lease or {}).get("spec", {})
        if spec.get("holderIdentity") != self._identity:
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec = spec | {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._timing.duration,
            "renewTime": now,
        }
        new = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self._name}}
        method, name = ("PUT", self._name) if lease else ("POST", "")
        body = (lease or new) | {"spec": spec}
        self._mine = self._api.request(method, LEASES, name, body=body, seconds=self._timing.give_up / 3)
        self._held_until = began + self._timing.give_up

    def _renew(self) -> None:
        while not self._closed.wait(self._timing.renew_every):
            with self._writing, suppress(Fault):
                # An expired Lease is not reacquired here: whoever claims it must first read git anew.
                if self.held:
                    lease = self._api.get(LEASES, self._name, seconds=self._timing.give_up / 3)
                    if lease and lease["spec"].get("holderIdentity") == self._identity and self.held:
                        self._write(lease)
                    else:
                        self._held_until = 0.0
