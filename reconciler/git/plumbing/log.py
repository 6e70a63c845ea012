"""Walks a branch's first-parent history, newest first, with the paths that each commit changed."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from reconciler.git.plumbing.blobs import Blob
from reconciler.git.plumbing.mirror import LINK_MODES, Mirror

_LOG = ("log", "--first-parent", "--diff-merges=first-parent", "--root", "--raw", "--no-abbrev", "--no-renames", "-z")


def changes(mirror: Mirror, tip: str, *paths: str) -> Generator[tuple[str, dict[str, Blob | None]], None, None]:
    """Yields each commit with the previous blob of every path that it changed.

    A caller that stops early must close the generator.
    """
    # The user's git configuration must not hide any path.
    everything = ("--ignore-submodules=none", "--no-relative")
    with closing(mirror.stream(*_LOG, *everything, "--format=%H", tip, "--", *paths)) as log:
        yield from _changes(log)


def _changes(log: Iterable[bytes]) -> Iterator[tuple[str, dict[str, Blob | None]]]:
    """Parses `git log --raw -z` into commits, each with the previous blob of every path that it changed."""
    commit = None
    before: dict[str, Blob | None] = {}
    fields = _fields(log)
    for field in fields:
        if field.lstrip().startswith(":"):
            mode, _, sha, *_ = field.lstrip("\n:").split()
            before[next(fields)] = Blob(sha, mode in LINK_MODES) if int(mode) else None
        else:
            if commit:
                yield commit, before
            commit, before = field.strip(), {}
    if commit:
        yield commit, before


def _fields(pieces: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for piece in pieces:
        *whole, rest = (rest + piece).split(b"\0")
        yield from map(os.fsdecode, whole)
