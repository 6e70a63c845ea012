"""One batch size, measured in steady state: each of so many callers asks again as soon as it has its reply."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean, median
from urllib.request import getproxies

import aiohttp
import httpx

from reconciler.checks.client.load import Request, RequestError, cause_of, is_loopback
from reconciler.checks.figures import percentiles
from reconciler.checks.profile.stream import Reader, Sample, sample
from reconciler.core.types.measures import Latency

_MIN_SAMPLES = 10
_STANDARD_ERROR = 0.025
_TOLERATED_ERRORS = 2
_LAG_PROBE_SECONDS = 0.02


@dataclass
class Batch:
    """What one size brought. `lags` are how late the client itself was, for want of CPU, at regular looks."""

    size: int
    max_samples: int
    samples: list[Sample] = field(default_factory=list)
    errors: list[RequestError] = field(default_factory=list)
    lags: list[float] = field(default_factory=list)
    _cycles: float = 0
    _squares: float = 0
    _begun: int = 0
    _settled: int = 0
    _ahead: dict[int, tuple[Sample | RequestError, float]] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return len(self.errors) > _TOLERATED_ERRORS

    @property
    def has_enough(self) -> bool:
        count = len(self.samples)
        if count < min(self.max_samples, max(self.size, _MIN_SAMPLES)):
            return False
        relative_variance = count * self._squares / self._cycles**2 - 1
        return count >= self.max_samples or relative_variance / (count - 1) <= _STANDARD_ERROR**2

    @property
    def lag(self) -> float:
        """What the client adds to a request, which waits half of a stall as it leaves and as it returns."""
        return sum(lag**2 for lag in self.lags) / sum(_LAG_PROBE_SECONDS + lag for lag in self.lags) if self.lags else 0

    def begin(self) -> int:
        self._begun += 1
        return self._begun

    def end(self, number: int, outcome: Sample | RequestError, cycle: float) -> None:
        """Samples count in the order in which they began. The first to end would be the short ones."""
        self._ahead[number] = outcome, cycle
        while self._settled + 1 in self._ahead and not self.has_enough:
            self._settled += 1
            outcome, cycle = self._ahead.pop(self._settled)
            if isinstance(outcome, Sample):
                self.samples.append(outcome)
                self._cycles += cycle
                self._squares += cycle**2

    def latency(self) -> Latency:
        seconds = [each.seconds for each in self.samples]
        ranks = percentiles(seconds)
        # Little's law. Counting replies in a window would depend on where it cuts the waves that they come in.
        throughput = self.size * len(seconds) / self._cycles
        firsts = [each.first_token for each in self.samples if each.first_token is not None]
        tokens = [each.tokens for each in self.samples if each.tokens is not None]
        return Latency(
            self.size,
            _rounded(throughput),
            latency_mean=_rounded(fmean(seconds)),
            latency_p50=_rounded(ranks["50"]),
            latency_p90=_rounded(ranks["90"]),
            time_to_first_token=_rounded(median(firsts)) if firsts else None,
            tokens_per_second=_rounded(throughput * fmean(tokens)) if tokens else None,
        )


class Callers:
    def __init__(self, url: str, read: Reader, *, timeout: float, api_key: str | None) -> None:
        self._url = url.rstrip("/")
        self._read = read
        self._timeout = timeout
        self._api_key = api_key
        self._tls = httpx.create_ssl_context()

    def send(self, request: Request) -> Sample | RequestError:
        async def alone() -> Sample | RequestError:
            async with self._client() as client:
                return await self._timed(client, request)

        return asyncio.run(alone())

    def measure(self, requests: Iterator[Request], size: int, *, max_samples: int, ramp_seconds: float) -> Batch:
        """Callers join evenly over `ramp_seconds`, and go on asking until the last sample is in."""
        batch = Batch(size, max_samples)
        asyncio.run(self._hold(batch, requests, ramp_seconds))
        return batch

    async def _hold(self, batch: Batch, requests: Iterator[Request], ramp_seconds: float) -> None:
        joined = 0
        over = asyncio.Event()

        async def call(delay: float) -> None:
            nonlocal joined
            with suppress(TimeoutError):
                await asyncio.wait_for(over.wait(), delay)
            joined += 1
            steady = False
            while not over.is_set():
                number = batch.begin() if steady else 0
                began = time.perf_counter()
                outcome = await self._timed(client, next(requests))
                if isinstance(outcome, RequestError) and not over.is_set():
                    batch.errors.append(outcome)
                if number:
                    batch.end(number, outcome, time.perf_counter() - began)
                if batch.has_failed or batch.has_enough:
                    over.set()
                steady = joined == batch.size

        async def watch() -> None:
            while not over.is_set():
                due = time.perf_counter() + _LAG_PROBE_SECONDS
                await asyncio.sleep(_LAG_PROBE_SECONDS)
                batch.lags.append(time.perf_counter() - due)

        # What is in flight at the end is waited for: a server may go on with a dropped request, into the next size.
        async with self._client() as client:
            await asyncio.gather(watch(), *(call(ramp_seconds * n / batch.size) for n in range(batch.size)))

    def _client(self) -> aiohttp.ClientSession:
        """Not httpx, whose pool and streams cost so much CPU that a large batch would measure the client."""
        address = httpx.URL(self._url)
        key = {"Authorization": f"Bearer {self._api_key}"} if self._api_key and not address.userinfo else {}
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            headers={"Accept-Encoding": "identity"} | key,
            timeout=aiohttp.ClientTimeout(),
            # A balancer's cookie would send every caller to one replica.
            cookie_jar=aiohttp.DummyCookieJar(),
            # Only where a proxy is set, since it costs a look at the environment and at .netrc for each request.
            trust_env=address.scheme in getproxies() and not is_loopback(address.host),
        )

    async def _timed(self, client: aiohttp.ClientSession, request: Request) -> Sample | RequestError:
        try:
            async with asyncio.timeout(self._timeout):
                return await sample(client, self._url, request, self._read, self._api_key)
        except TimeoutError:
            return RequestError("timeout", f"no complete reply within {self._timeout:g} s")
        except (aiohttp.ClientError, OSError) as error:
            return RequestError("error", f"the connection broke ({cause_of(error)})")


def _rounded(figure: float) -> float:
    return float(f"{figure:.4g}")
