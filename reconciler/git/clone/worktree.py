"""Queries and creates the clone that a user works in. Nothing here commits, fetches or touches the index."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from reconciler.faults import CannotRun
from reconciler.git.plumbing.process import run_git
from reconciler.spec.fleet import EVALS_FOLDER, ROUTES_FOLDER, SETTINGS_PATH, SUBMISSIONS_FOLDER, TEMPLATES_FOLDER


@dataclass(frozen=True)
class Checkout:
    """A local repository: its top folder, and the URL of its `origin` remote."""

    root: Path
    origin: str | None

    @staticmethod
    def find(directory: Path) -> "Checkout":
        """Finds the work tree that contains `directory`, or the bare repository."""
        git_folder = _git(directory, "rev-parse", "--absolute-git-dir", unless="not a git repository")
        if not git_folder:
            raise CannotRun(f"{directory} is not in a git repository. Run `reconciler init` there, or pass --repo.")
        root = Path(_git(directory, "rev-parse", "--show-toplevel", unless="work tree") or git_folder)
        root = root.resolve().parent if root.name == ".git" else root.resolve()
        if root != directory.resolve() and (directory / SETTINGS_PATH).exists():
            raise CannotRun(f"a fleet must be at the top of its repository, and {directory} is inside {root}")
        return Checkout(root, _git(root, "config", "--default", "", "--get", "remote.origin.url") or None)

    def uncommitted(self) -> list[str]:
        """The fleet's files that differ from HEAD. A bare repository has none."""
        paths = (SETTINGS_PATH, SUBMISSIONS_FOLDER, TEMPLATES_FOLDER, ROUTES_FOLDER, EVALS_FOLDER)
        changes = _git(
            self.root, "status", "--porcelain", "-z", "--no-renames", "-uall", "--", *paths, unless="work tree"
        )
        return [change[3:] for change in changes.split("\0") if change]


def top_folder(folder: Path) -> Path | None:
    """The top of the work tree that holds `folder`, or None outside any repository."""
    top = _git(folder, "rev-parse", "--show-toplevel", unless="not a git repository")
    return Path(top).resolve() if top else None


def create_repository(folder: Path) -> None:
    branch = _git(folder, "config", "--default", "main", "--get", "init.defaultBranch")
    _git(folder, "init", f"--initial-branch={branch}")


def tracks_files(folder: Path) -> bool:
    return bool(_git(folder, "ls-files"))


def current_branch(folder: Path) -> str | None:
    """The branch that is checked out, even if it has no commit yet. None on a detached HEAD."""
    return _git(folder, "branch", "--show-current") or None


def recorded_ids(folder: Path, status_branch: str) -> set[str]:
    """The ids that have a record on the local status branch, or on any remote's as last fetched."""
    if top_folder(folder) is None:
        return set()
    refs = (f"refs/heads/{status_branch}", f"refs/remotes/*/{status_branch}")
    ids: set[str] = set()
    for commit in set(_git(folder, "for-each-ref", "--format=%(objectname)", *refs).split()):
        names = _git(folder, "ls-tree", "--full-tree", "--name-only", "-z", commit, "status/").split("\0")
        ids.update(path.stem for path in map(PurePosixPath, names) if path.suffix == ".yaml")
    return ids


def _git(folder: Path, *arguments: str, unless: str | None = None) -> str:
    """Runs git in `folder` and returns its output. A failure raises, unless its message contains `unless`."""
    status, output, errors = run_git("-C", str(folder), "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments)
    if status and not (unless and unless in errors):
        raise CannotRun(f"git {arguments[0]} failed in {folder}: {errors.removeprefix('fatal: ')}")
    return output
