"""Turns tokens into text as they come, never emitting half a character or part of a stop string."""

from collections.abc import Callable, Sequence

UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Decoder:
    """An incremental detokenizer.

    It decodes each token together with the tokens before it, since a token's spacing and bytes depend on them.
    """

    def __init__(self, decode: Callable[[list[int]], str], before: Sequence[int] = ()) -> None:
        self._decode = decode
        self._before = list(before)
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        """Adds a token and returns the new text, which is empty while a character is incomplete."""
        self._pending.append(token)
        text = self.rest()
        if not text or text.endswith(UNFINISHED):
            return ""
        self._before, self._pending = self._pending, []
        return text

    def rest(self) -> str:
        """The text of the tokens that `add` has not returned yet."""
        known, whole = self._decode(self._before), self._decode(self._before + self._pending)
        return whole[len(known if whole.startswith(known) else known.rstrip(UNFINISHED)) :]


class StopFilter:
    """Passes text through up to the first stop string, and records that string in `found`."""

    def __init__(self, stops: Sequence[str], keep_stop: bool = False) -> None:
        self._stops = stops
        self._keep_stop = keep_stop
        self._reach = max(map(len, stops), default=1) - 1
        self.held = ""
        self.found: str | None = None

    def add(self, piece: str, may_stop: bool = True) -> str:
        """Returns the text that is safe to send, and keeps in `held` an ending that may start a stop string."""
        text = self.held + piece
        # A stop string that ended before this piece was let through because of `min_tokens`.
        starts = {stop: text.find(stop, max(0, len(self.held) - len(stop) + 1)) for stop in self._stops}
        hits = [(start, start + len(stop)) for stop, start in starts.items() if start >= 0]
        if hits and may_stop:
            start, end = min(hits)
            self.found, self.held = text[start:end], ""
            return text[: end if self._keep_stop else start]
        tail = range(max(0, len(text) - self._reach), len(text))
        cut = next((at for at in tail if any(stop.startswith(text[at:]) for stop in self._stops)), len(text))
        self.held = text[cut:]
        return text[:cut]
