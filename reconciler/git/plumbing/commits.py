"""Makes a commit in a mirror, with no work tree or index."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from reconciler.git.source.signatures import SIGNING_KEY, commit_signed, named_file


def build_commit(
    run: Callable[..., str],
    options: Sequence[str],
    scratch: Path,
    parent: str | None,
    author: str,
    message: str,
    files: Mapping[str, bytes | None],
) -> str:
    """Commits `files` on top of `parent`, and returns the hash.

    A file whose content is None is deleted. `run` and `options` are the mirror's.
    """
    with tempfile.TemporaryFile(dir=scratch) as script:
        script.write(f"commit refs/built\ncommitter {author} now\n".encode() + _data(message.encode()))
        script.write(f"from {parent}\n".encode() if parent else b"")
        for path, data in files.items():
            script.write(f"D {path}\n".encode() if data is None else f"M 100644 inline {path}\n".encode() + _data(data))
        script.seek(0)
        run("fast-import", "--quiet", "--force", "--date-format=now", stdin=script)
    if key := named_file(SIGNING_KEY):  # fast-import cannot sign
        return commit_signed(options, key, "refs/built^{tree}", parent, author, message)
    return run("rev-parse", "refs/built")


def _data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)
