"""Finds the size of prompt that comes close to a token limit, in few measurements and mostly from below."""

from collections.abc import Callable
from dataclasses import dataclass

ENOUGH = 0.86
_AIM = 0.92
_AIM_FROM_AFAR = 0.65
_MAX_TOKENS_PER_UNIT = 8
_FIRST_STEP_UNITS = 400
_MEASUREMENTS = 12


@dataclass(frozen=True)
class Fit:
    """A prompt size that is within the limit, and its number of tokens."""

    size: int
    tokens: int


def fit(measure: Callable[[int], int | None], limit: int, start: int = 1) -> Fit | None:
    """The largest measured size within `limit`, or None if there is none.

    `measure` gives the tokens of a size, or None if the server refuses it.
    """
    # Reordering a conversation keeps its tokens. The margin is for tokenizers that merge across messages.
    ceiling = limit - limit // 100
    fits: list[Fit] = []
    too_large: int | None = None
    size = start
    for _ in range(_MEASUREMENTS):
        tokens = measure(size)
        if tokens is None or tokens > ceiling:
            too_large = size
            wanted = int(size * _AIM * limit / tokens) if tokens else size // 2
        else:
            fits.append(Fit(size, tokens))
            if tokens >= ENOUGH * limit or _stopped_growing(fits):
                break
            wanted = _extrapolate(fits, limit)
        known = fits[-1].size if fits else 0
        if too_large is None:
            size = max(wanted, known + 1)
        elif too_large == known + 1:
            break
        else:
            size = wanted if known < wanted < too_large else (known + too_large) // 2
    return fits[-1] if fits else None


def _stopped_growing(fits: list[Fit]) -> bool:
    """Whether a larger size gave no more tokens: the templates omit the messages, or the server truncates."""
    return len(fits) > 1 and fits[-1].tokens <= fits[-2].tokens and fits[-1].size > fits[-2].size + 16


def _extrapolate(fits: list[Fit], limit: int) -> int:
    last = fits[-1]
    if last.size == 1:
        return 1 + min((limit - last.tokens) // _MAX_TOKENS_PER_UNIT, _FIRST_STEP_UNITS)
    before = fits[-2] if len(fits) > 1 else Fit(0, 0)
    if last.tokens <= before.tokens:
        return 2 * last.size
    aim = _AIM if last.tokens > limit / 2 else _AIM_FROM_AFAR
    return last.size + int((aim * limit - last.tokens) * (last.size - before.size) / (last.tokens - before.tokens))
