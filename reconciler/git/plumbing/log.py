"""The commits on a branch's own line, newest first, with what each changed."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from reconciler.git.plumbing.blobs import Blob
from reconciler.git.plumbing.mirror import LINK_MODES, Mirror

_LOG = ("log", "--first-parent", "--diff-merges=first-parent", "--root", "--raw", "--no-abbrev", "--no-renames", "-z")


def changes(mirror: Mirror, tip: str, *paths: str) -> Generator[tuple[str, dict[str, Blob | None]], None, None]:
    """For a reader that may stop early, and then closes it."""
    # A person's configuration must hide no path.
    everything = ("--ignore-submodules=none", "--no-relative")
    with closing(mirror.stream(*_LOG, *everything, "--format=%H", tip, "--", *paths)) as log:
        yield from _changes(log)


def _changes(log: Iterable[bytes]) -> Iterator[tuple[str, dict[str, Blob | None]]]:
    """Each commit of a `git log --raw -z`, with what the paths that it changed held before."""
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
