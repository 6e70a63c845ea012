"""Whether a disk has room for what is about to be written."""

import errno
import shutil
from pathlib import Path

from reconciler.faults import Retry
from reconciler.streams import amount

# Weights leave this much free, or a tenth of a smaller disk, so that a loop on the same disk can still record.
RESERVE_BYTES = 64 * 10**6
_ADVICE = "Free some space, or use another disk."


def require_room(folder: Path, size: int) -> None:
    """Raises `Retry` unless the disk of `folder` can take `size` more bytes and keep its reserve."""
    disk = shutil.disk_usage(folder)
    reserve = min(RESERVE_BYTES, disk.total // 10)
    # Some network and FUSE file systems report no size at all.
    if size > 0 and disk.total and size + reserve > disk.free:
        raise Retry(
            "DiskFull",
            f"{folder} needs {amount(size)}, and {amount(reserve)} must stay free, "
            f"but its disk has {free_space(folder)}. {_ADVICE}",
        )


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def disk_full(folder: Path, size: int | None = None) -> Retry:
    """The fault for a write that found the disk full. `size` is what `folder` still lacks, if that is known."""
    needs = f"It needs {amount(size)}, and the" if size else "The"
    return Retry("DiskFull", f"The disk or quota of {folder} ran out. {needs} disk has {free_space(folder)}. {_ADVICE}")


def free_space(folder: Path) -> str:
    """As in "3 MB of 12 MB free". The folder need not exist yet."""
    disk = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists()))
    return f"{amount(disk.free)} of {amount(disk.total)} free"
