"""A disk that is, or becomes, full. tests/faults/test_full_disk.py has a real one."""

from pathlib import Path
from types import SimpleNamespace


def report_free(monkeypatch, free, total=12 * 10**6):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(total=total, free=free))


def fill_up_at(monkeypatch, name):
    """Writing a file of this name leaves a part of it, and then finds the disk full."""
    real = Path.open

    def open(path, mode="r", *rest, **how):
        if path.name != name or "w" not in mode:
            return real(path, mode, *rest, **how)
        with real(path, "wb") as partial:
            partial.write(b"1")
        return real(Path("/dev/full"), mode, buffering=0)

    monkeypatch.setattr(Path, "open", open)
