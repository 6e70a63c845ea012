"""Builds the files of an artifact as streams: copied, converted on the way, or read from this machine."""

import hashlib
import json
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler.core.digests import digest
from reconciler.faults import Retry
from reconciler.hub import Checkpoint
from reconciler.hub.contents import CONFIG
from reconciler.lanes import Lanes, Window
from reconciler.packing.config import cleaned
from reconciler.packing.meter import Meter
from reconciler.store.delivery import NewFile
from reconciler.streams import Chunks, Reader, ahead, of_file

if TYPE_CHECKING:
    from reconciler.packing.streaming import Conversion


def copied(checkpoint: Checkpoint, shard: str, window: Window) -> NewFile:
    """A shard that is streamed from the source unchanged."""
    source, size = checkpoint.source, checkpoint.headers[shard].file_size
    content = partial(source.stream, shard, size, window)
    return NewFile(shard, size, content, partial(source.identity, shard), partial(source.sha256, shard))


def converted(checkpoint: Checkpoint, shard: str, conversion: "Conversion", pool: Executor, window: Window) -> NewFile:
    """A shard that is quantized as it is streamed from the source."""
    source, header, size = checkpoint.source, checkpoint.headers[shard], conversion.size(shard)

    def content() -> Chunks:
        written = 0
        with closing(ahead(source.stream(shard, header.file_size, window))) as chunks:
            reader = Reader(chunks)
            reader.read(header.data_start)
            for block in conversion.convert(shard, reader.read, pool):
                if (view := memoryview(block)).nbytes:
                    written += view.nbytes
                    yield view.cast("B")
            # Only a read past the end makes the source check its hash.
            if reader.read(1) or written != size:
                raise Retry("PackFailed", f"Converting {shard} gave {written:,} bytes, not {size:,}. Try again.")

    recipe = (conversion.recipe.name, size, conversion.rewritten[CONFIG].hex())
    return NewFile(shard, size, content, lambda: digest(recipe, source.identity(shard)))


def from_bytes(name: str, data: bytes) -> NewFile:
    def content() -> Chunks:
        yield data

    sha256 = hashlib.sha256(data).hexdigest()
    return NewFile(name, len(data), content, lambda: sha256, lambda: sha256)


def from_path(name: str, path: Path) -> NewFile:
    @cache
    def sha256() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return NewFile(name, path.stat().st_size, partial(of_file, path), sha256, sha256)


def source_config(checkpoint: Checkpoint) -> bytes:
    """The model's config.json as it is shipped, with its own bytes if nothing had to be dropped."""
    data, config = checkpoint.source.fetch(CONFIG).read_bytes(), checkpoint.contents.config
    return clean_config(data if _dumped(json.loads(data)) == _dumped(config) else _dumped(config))


def _dumped(config: object) -> bytes:
    return f"{json.dumps(config, indent=2)}\n".encode()


def clean_config(data: bytes) -> bytes:
    """Applies `cleaned` to a config.json, keeping its bytes if nothing changes."""
    config = json.loads(data)
    return data if (clean := cleaned(config)) == config else _dumped(clean)


def metered(file: NewFile, meter: Meter, lanes: Lanes) -> NewFile:
    """The same file, with its bytes counted on `meter` as they are read."""

    def content() -> Chunks:
        with closing(lanes.stoppable(file.content())) as chunks:
            for chunk in chunks:
                meter.move(len(chunk))
                yield chunk

    return replace(file, content=content)
