"""Files as streams of chunks, whose stages run concurrently in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeAlias

Chunk: TypeAlias = bytes | memoryview
Chunks: TypeAlias = Generator[Chunk, None, None]

CHUNK_BYTES = 4 * 2**20
_DEPTH = 2


def amount(count: float) -> str:
    """Formats a number of bytes as kB, MB or GB."""
    if count >= 1e9:
        return f"{count / 1e9:,.2f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def of_file(path: Path) -> Chunks:
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def ahead(chunks: Chunks) -> Chunks:
    """Prefetches a few chunks in a background thread."""
    with closing(chunks), ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, chunks, None) for _ in range(_DEPTH))
        while (chunk := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, chunks, None))
            yield chunk


def tapped(chunks: Chunks, see: Callable[[Chunk], object]) -> Chunks:
    """Passes each chunk to `see`, such as a hash's `update`, while the next chunk is produced."""
    with closing(ahead(chunks)) as early:
        for chunk in early:
            see(chunk)
            yield chunk


class Reader:
    """Cuts a stream into pieces of the lengths asked for."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def read(self, count: int) -> Chunk:
        """Reads `count` bytes. It returns fewer only at the end of the stream."""
        pieces = []
        while count:
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            pieces.append(self._rest[:count])
            self._rest = self._rest[count:]
            count -= len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)
