"""A fleet's state directory: its caches and locks, and on the local backend its processes and artifacts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from reconciler.backends.local import files
from reconciler.core.digests import digest
from reconciler.faults import CannotRun
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository
from reconciler.spec.settings import Settings


@dataclass(frozen=True)
class _Owner:
    source: str
    fleet: str


@dataclass(frozen=True)
class StateDirectory:
    """The state directory at `path`, for the repository `remote`. `directory` is where the command was run."""

    path: Path
    remote: Remote
    directory: Path

    @staticmethod
    def of(remote: Remote, directory: Path, state_dir: Path | None) -> "StateDirectory":
        return StateDirectory(state_dir or _default_folder(remote), remote, directory)

    @staticmethod
    def last_source(state_dir: Path) -> str | None:
        """The repository that a state folder was last used for, less any credential."""
        owner = files.read(state_dir / "owner.json", _Owner)
        return owner.source if owner else None

    @property
    def live(self) -> Path:
        return self.path / "live"

    def locate(self, path: str) -> Path:
        """Resolves a path that the settings give."""
        return (self.remote.path or self.directory) / Path(path).expanduser()

    def fleet_name(self, settings: Settings) -> str:
        return settings.name or f"fleet-{digest(str(self.remote))[:10]}"

    def open_repository(self, branch: str | None) -> Repository:
        return Repository(self.path / "cache" / f"{digest(str(self.remote))[:10]}.git", self.remote, branch)

    def lock(self) -> AbstractContextManager[None]:
        """The lock held by whoever uses the state folder to change the fleet."""
        return self._locked(self.path / "loop.lock")

    def repository_lock(self) -> AbstractContextManager[None]:
        """The lock that also keeps out a loop on this machine that has another state folder."""
        return self._locked(_default_folder(self.remote).with_suffix(".lock"))

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(path, blocking=False))
            except Timeout:
                raise CannotRun(
                    f"another reconciler is already running the fleet {self.remote}; stop it first"
                ) from None
            yield

    def check_lock(self) -> None:
        if not (self.path / "loop.lock").exists():
            raise CannotRun(
                f"the state folder {self.path} was deleted, which also ends its jobs and servers. "
                "Run the command again to bring the fleet back."
            )

    def claim(self, settings: Settings) -> None:
        """Refuses a state folder in which another fleet has something live."""
        path, me = self.path / "owner.json", _Owner(str(self.remote), self.fleet_name(settings))
        owner = files.read(path, _Owner)
        in_use = any(files.entries(self.live / kind) for kind in ("jobs", "services", "addresses"))
        if owner and owner.fleet != me.fleet and in_use:
            raise CannotRun(
                f'the state folder {self.path} holds what is live of the fleet "{owner.fleet}" ({owner.source}), '
                f'and this one is "{me.fleet}". Pass another --state-dir, or set name: {owner.fleet} if they are one.'
            )
        if owner != me:
            files.write(path, me)


def _default_folder(remote: Remote) -> Path:
    return platformdirs.user_state_path("reconciler") / digest(str(remote))[:12]
