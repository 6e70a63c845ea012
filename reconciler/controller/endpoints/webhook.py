"""GitHub's webhook. A signed call is only a hint to fetch: its payload is never parsed."""

import hmac
import io
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message

import httpx2

MAX_BYTES = 2 * 2**20
READ_SECONDS = 10
CALLS_PER_SECOND, BURST = 5, 50
SIGNATURE, RELAYED = "X-Hub-Signature-256", "X-Reconciler-Relayed"
_TOO_MANY = 429, "too many calls"


class _Allowance:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._left, self._at = float(BURST), clock()

    def take(self) -> bool:
        with self._lock:
            now = self._clock()
            self._left, self._at = min(BURST, self._left + (now - self._at) * CALLS_PER_SECOND), now
            granted = self._left >= 1
            self._left -= granted
            return granted


@dataclass
class Webhook:
    """`peers` is a HOST:PORT whose addresses are those of all replicas, since a Service may pick the standby."""

    secret: bytes = field(repr=False)
    hint: Callable[[], None]
    leading: Callable[[], bool] = lambda: True
    peers: str | None = None
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        # Apart, so that a flood of unsigned calls uses up nothing that a signed one needs.
        self._signed, self._unsigned = _Allowance(self.clock), _Allowance(self.clock)

    def answer(self, headers: Message, body: io.BufferedIOBase) -> tuple[int, str]:
        if refusal := self._refusal(headers, body):
            return refusal if self._unsigned.take() else _TOO_MANY
        if not self._signed.take():
            return _TOO_MANY
        self.hint()
        if self.peers and RELAYED not in headers and not self.leading():
            threading.Thread(target=self._relay, args=[self.peers], name="relay", daemon=True).start()
        return 202, "fetching"

    def _refusal(self, headers: Message, body: io.BufferedIOBase) -> tuple[int, str] | None:
        length, signature = str(headers.get("Content-Length", "")), str(headers.get(SIGNATURE, ""))
        if not re.fullmatch(r"[0-9]{1,18}", length):
            return 411, "Content-Length is required"
        if (left := int(length)) > MAX_BYTES:
            return 413, f"the body is over {MAX_BYTES} bytes"
        if not re.fullmatch(r"sha256=[0-9a-f]{64}", signature):
            return 401, f"{SIGNATURE} is missing or malformed; give the webhook a secret"
        mac, end = hmac.new(self.secret, digestmod="sha256"), self.clock() + READ_SECONDS
        while left:
            if self.clock() > end or not (chunk := body.read1(min(left, 2**16))):
                return 400, "the body did not arrive"
            mac.update(chunk)
            left -= len(chunk)
        if not hmac.compare_digest(signature, f"sha256={mac.hexdigest()}"):
            return 401, "the signature does not match; the webhook's secret must be RECONCILER_WEBHOOK_SECRET"
        return None

    def _relay(self, peers: str) -> None:
        """A hint that is lost costs one poll interval."""
        host, _, port = peers.rpartition(":")
        headers = {SIGNATURE: f"sha256={hmac.new(self.secret, b'', 'sha256').hexdigest()}", RELAYED: "1"}
        with suppress(OSError), httpx2.Client(trust_env=False, timeout=2, headers=headers) as client:
            for *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
                with suppress(httpx2.HTTPError):
                    client.post(httpx2.URL(scheme="http", host=address[0], port=address[1], path="/webhook"))
