"""The samples of one batch size, taken in steady state, and the figures that they give."""

from dataclasses import dataclass, field
from statistics import fmean, median

from reconciler.checks.client.classify import CLASSIFY, read_scores
from reconciler.checks.client.completions import read_reply
from reconciler.checks.client.load import LAG_PROBE_SECONDS
from reconciler.checks.client.messages import Request, RequestError, Response
from reconciler.checks.figures import percentiles
from reconciler.core.types.measures import Latency

_MIN_SAMPLES = 10
_STANDARD_ERROR = 0.025
_TOLERATED_ERRORS = 2


@dataclass(frozen=True)
class Sample:
    """One good reply: its latency, the seconds to its first token, and its number of tokens."""

    seconds: float
    first_token: float | None = None
    tokens: int | None = None


def read_sample(request: Request, outcome: Response | RequestError) -> Sample | RequestError:
    if isinstance(outcome, Response) and outcome.stream:
        return Sample(outcome.seconds, outcome.stream.first_token, outcome.stream.tokens)
    reply = read_scores(request, outcome) if request.path == CLASSIFY else read_reply(request, outcome)
    return reply if isinstance(reply, RequestError) else Sample(reply.seconds, tokens=reply.completion_tokens or None)


@dataclass
class Batch:
    """The recorder of a closed loop of `size` users. It is done once the mean is precise enough, or too many fail."""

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
    def is_done(self) -> bool:
        return self.has_failed or self.has_enough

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
        """The seconds that the client adds to a request, which waits half of a stall each way."""
        return sum(lag**2 for lag in self.lags) / sum(LAG_PROBE_SECONDS + lag for lag in self.lags) if self.lags else 0

    def begin(self) -> int:
        self._begun += 1
        return self._begun

    def end(self, number: int | None, request: Request, outcome: Response | RequestError, cycle: float) -> None:
        """Counts samples in the order in which they began, because the first to end would be the short ones."""
        sample = read_sample(request, outcome)
        if isinstance(sample, RequestError):
            self.errors.append(sample)
        if number is not None:
            self._ahead[number] = sample, cycle
        while self._settled + 1 in self._ahead and not self.has_enough:
            self._settled += 1
            sample, cycle = self._ahead.pop(self._settled)
            if isinstance(sample, Sample):
                self.samples.append(sample)
                self._cycles += cycle
                self._squares += cycle**2

    def lagged(self, seconds: float) -> None:
        self.lags.append(seconds)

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


def _rounded(figure: float) -> float:
    return float(f"{figure:.4g}")
