"""Prometheus metrics, by submission."""

from collections.abc import Callable
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)
_HOLD_SECONDS = (1, 2, 4, 8, 15, 30, 60, 120, 180, 300, 420, 600)
MEDIA_TYPE = CONTENT_TYPE_LATEST


class Metrics:
    """The gateway's metrics, in a registry of their own."""

    def __init__(self, is_failing: Callable[[str], bool]) -> None:
        self._registry = registry = CollectorRegistry()
        by, space = ["submission"], "reconciler_gateway"

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, [*by, *labels], space, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(name, text, by, space, registry=registry, buckets=buckets)

        self.requests = counter("requests", "Requests by HTTP status; 499 if the client left.", "status")
        self.route_requests = counter("route_requests", "Those that came by a route.", "route", "status")
        self.tokens = counter("tokens", "Tokens read and written, of all candidates.", "kind")
        self.key_tokens = counter("key_tokens", "The same tokens, by the name of the API key.", "key", "kind")
        self.retries = counter("retries", "Tries that found no server.")
        self.reward_failures = counter("reward_failures", "Replies chosen without their reward model.")
        self.seconds = histogram("request_seconds", "From a request's start to its end.")
        self.first_token = histogram("first_token_seconds", "Until a stream's first piece.")
        self.in_flight = Gauge("in_flight", "Requests being answered.", by, space, registry=registry)
        self.waiting = Gauge("waiting", "Requests held for a workload to wake.", by, space, registry=registry)
        self.hold_seconds = histogram("hold_seconds", "How long each was held, whatever came of it.", _HOLD_SECONDS)
        stale = Gauge("stale", "1 while this source cannot be read.", ["source"], space, registry=registry)
        for source in ("git", "addresses", "keys"):
            stale.labels(source).set_function(partial(is_failing, source))

    def count_tokens(self, submission: str, key: str, prompt: int, completion: int) -> None:
        for kind, count in (("prompt", prompt), ("completion", completion)):
            self.tokens.labels(submission, kind).inc(count)
            self.key_tokens.labels(submission, key, kind).inc(count)

    def text(self) -> bytes:
        return generate_latest(self._registry)
