"""Reads a fleet's files from a folder, as git would see them: links are not followed."""

from collections.abc import Iterator
from pathlib import Path

from reconciler.faults import CannotRun
from reconciler.spec.fleet import EVALS_FOLDER, ROUTES_FOLDER, SUBMISSIONS_FOLDER, TEMPLATES_FOLDER, File, bytes_to_read
from reconciler.spec.loading.loader import is_fleet_file


def is_fleet(root: Path) -> bool:
    """Whether the folder holds settings or `submissions`."""
    return any(is_fleet_file(entry.name) for entry in root.iterdir())


def read_folder(root: Path) -> list[File]:
    """Reads the files that `load_fleet` needs.

    A folder that is not a fleet raises `CannotRun`, so that a wrong path is not taken for an empty fleet.
    """
    if not root.is_dir():
        raise CannotRun(f"{root} is not a folder")
    if not is_fleet(root):
        raise CannotRun(
            f"{root} is not a fleet: it has neither settings nor {SUBMISSIONS_FOLDER}/; "
            "name the fleet's folder with -C, or make one with `reconciler init`"
        )
    paths = [entry.name for entry in root.iterdir()]
    for name, pattern in ((TEMPLATES_FOLDER, "*"), (EVALS_FOLDER, "*"), (ROUTES_FOLDER, "**/*")):
        if (folder := root / name).is_dir() and not folder.is_symlink():
            paths += (entry.relative_to(root).as_posix() for entry in folder.glob(pattern))
    return [file for path in filter(is_fleet_file, paths) for file in _walk(root / path, path)]


def read_file(source: Path, path: str) -> File:
    """Reads `source` as the fleet's file `path`, stopping one byte past the size limit."""
    if source.is_symlink():
        return File(path, b"", is_link=True)
    with source.open("rb") as stream:
        return File(path, stream.read(bytes_to_read(path)))


def _walk(source: Path, path: str) -> Iterator[File]:
    if source.is_symlink() or source.is_file():
        yield read_file(source, path)
    elif source.is_dir():
        for entry in source.iterdir():
            yield from _walk(entry, f"{path}/{entry.name}")
