"""Validates a work tree, either whole or only the named files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reconciler.faults import CannotRun
from reconciler.spec.fleet import EVALS_FOLDER, ROUTES_FOLDER, SETTINGS_PATH, SUBMISSIONS_FOLDER, File, Finding, Fleet
from reconciler.spec.ids import route_name, set_name, submission_id
from reconciler.spec.loading.cases import load_cases
from reconciler.spec.loading.folder import is_fleet, read_file, read_folder
from reconciler.spec.loading.loader import is_fleet_file, load_fleet, load_settings

# An extra check. It takes the fleet and the files under review, by path, and returns more findings.
Check = Callable[[Fleet, Mapping[str, File]], Iterable[Finding]]


@dataclass(frozen=True)
class Review:
    """The result of validating a work tree, with the number of files of each kind that were checked."""

    submissions: int
    findings: tuple[Finding, ...]
    settings_valid: bool
    routes: int = 0
    sets: int = 0


def review(root: Path, named: Sequence[Path] = (), checks: Sequence[Check] = ()) -> Review:
    """Validates the fleet at `root`, or only the `named` files, and runs the extra `checks`.

    A relative name is looked up in `root` first, then in the current folder.
    """
    files = [] if named and root.is_dir() and not is_fleet(root) else read_folder(root)
    inside: set[str] = set()
    outside: dict[str, Path] = {}
    for name in named:
        path = _locate(root, name)
        is_folder = path in (root, root / ROUTES_FOLDER, root / EVALS_FOLDER)
        if path.is_relative_to(root) and (is_folder or is_fleet_file(path.relative_to(root).as_posix())):
            inside.add(path.relative_to(root).as_posix())
        elif path.is_dir():
            raise CannotRun(f"{name} is a folder outside {SUBMISSIONS_FOLDER}/; name its files, or a fleet with -C")
        else:
            outside[str(name)] = path

    fleet, whole, folders = load_fleet(files), not named or "." in inside, tuple(f"{path}/" for path in inside)
    chosen = {file.path: file for file in files if whole or file.path in inside or file.path.startswith(folders)}
    findings = list(_findings(fleet, chosen, checks))
    drafts = {}
    for shown, path in outside.items():
        if path.name == SETTINGS_PATH:
            findings += (replace(found, path=shown) for found in load_settings(read_file(path, SETTINGS_PATH))[1])
        elif set_name(as_set := f"{EVALS_FOLDER}/{path.name}"):
            findings += (replace(found, path=shown) for found in load_cases(read_file(path, as_set))[1])
        else:
            drafts[shown] = read_file(path, f"{SUBMISSIONS_FOLDER}/{path.stem.lstrip('.')}.yaml")
    count = len(drafts) + sum(submission_id(path) is not None for path in chosen)
    findings += _as_submissions(dict(drafts), files, checks)
    routes, sets = (sum(name(path) is not None for path in chosen) for name in (route_name, set_name))
    return Review(count, tuple(sorted(set(findings))), fleet.settings is not None, routes, sets)


def _findings(fleet: Fleet, chosen: Mapping[str, File], checks: Sequence[Check]) -> Iterator[Finding]:
    yield from (finding for finding in fleet.findings if finding.path in chosen)
    for check in checks if chosen else ():
        yield from check(fleet, chosen)


def _locate(root: Path, name: Path) -> Path:
    for path in (root / name, name.absolute()):
        # A link is judged as a link, so only the folders above it are resolved.
        if path.is_symlink():
            return path.parent.resolve() / path.name
        if path.exists():
            return path.resolve()
    raise CannotRun(f"there is no file {name}")


def _as_submissions(drafts: dict[str, File], files: list[File], checks: Sequence[Check]) -> Iterator[Finding]:
    """Validates files from outside the fleet as if they were its submissions.

    Each draft replaces the fleet's file with the same id. Drafts that share an id are checked one after another.
    """
    while drafts:
        turn = {draft.path: shown for shown, draft in drafts.items()}
        ids, chosen = set(map(submission_id, turn)), {path: drafts.pop(shown) for path, shown in turn.items()}
        fleet = load_fleet([*(file for file in files if submission_id(file.path) not in ids), *chosen.values()])
        yield from (replace(found, path=turn.get(found.path, found.path)) for found in _findings(fleet, chosen, checks))


def active(fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[tuple[str, File]]:
    """The id and file of each `chosen` submission that is valid and active."""
    for path, file in chosen.items():
        if (id := submission_id(path) or "") in fleet.submissions and fleet.submissions[id].state == "active":
            yield id, file
