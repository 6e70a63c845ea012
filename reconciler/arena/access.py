"""The entry point to a fleet's battles database and leaderboard.

SQLAlchemy and the numerical libraries are imported only once there is a database.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from reconciler.arena.entrants import Entrant, entrants
from reconciler.arena.standings import unrated
from reconciler.core.types.standing import Standing
from reconciler.core.types.state import StoredStatus
from reconciler.faults import Outage
from reconciler.spec.settings import Settings

if TYPE_CHECKING:
    from reconciler.arena.database import Database
    from reconciler.arena.leaderboard import Leaderboard

DATABASE_URL = "RECONCILER_DATABASE_URL"


class NoDatabase(Outage):
    """The fleet has no battles database. This matters only to a fleet that wants to use the arena."""


class Arena:
    """Opens a fleet's battles database on demand, and caches the leaderboard computed from it.

    It is thread-safe. `locate` resolves a path that the settings give. `disk_is_durable` says whether the state folder
    outlasts this process, and so may hold the database.
    """

    def __init__(
        self,
        state_folder: Path,
        locate: Callable[[str], Path],
        disk_is_durable: Callable[[Settings], bool] = lambda settings: True,
    ) -> None:
        self._state_folder, self._locate, self._disk_is_durable = state_folder, locate, disk_is_durable
        self._opening, self._rating = Lock(), Lock()
        self._open: tuple[Path | str, Database] | None = None
        self._board: Leaderboard | None = None
        self._rows: tuple[object, list[Standing]] = (None, [])

    def place(self, settings: Settings) -> Path | str:
        """The location of the database: the path of an SQLite file, or a PostgreSQL URL."""
        url = os.environ.get(DATABASE_URL, "").strip() or settings.arena.database
        if url is None:
            if not self._disk_is_durable(settings):
                advice = f"Set {DATABASE_URL} or arena.database to a PostgreSQL URL."
                raise NoDatabase("NoDatabase", f"a pod's own disk does not last, so it keeps no battles. {advice}")
            return self._state_folder / "arena.db"
        if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
            return self._locate(path)
        if url.partition("://")[0] in ("postgres", "postgresql", "postgresql+psycopg"):
            return url
        message = "the URL of the battles database must be postgresql://user@host/name or sqlite:///path"
        raise Outage("DatabaseUnavailable", f"{message}. Check {DATABASE_URL} and arena.database.")

    def is_unused(self, settings: Settings) -> bool:
        """Whether the database is an SQLite file that has not been created yet."""
        return isinstance(place := self.place(settings), Path) and not place.exists()

    @contextmanager
    def database(self, settings: Settings) -> Iterator["Database"]:
        place = self.place(settings)
        try:
            from reconciler.arena.database import Database

            with self._opening:
                if self._open is None or self._open[0] != place:
                    self.close()
                    self._open = place, Database(place)
                database = self._open[1]
            yield database
        except ModuleNotFoundError as error:
            message = f"battles need {error.name}; install it with `pip install 'reconciler[gateway]'`"
            raise Outage("DatabaseUnavailable", message) from None

    def standings(self, settings: Settings, entries: Mapping[str, StoredStatus]) -> list[Standing]:
        """The leaderboard's rows: the main group first, and within each group the best first.

        Submissions that serve but have had no battle come last.
        """
        known = entrants(entries, settings.arena.eligibility)
        with self._rating:
            board = self._board = None if self.is_unused(settings) else self._fitted(settings, known)
            if self._rows[0] != (inputs := (board, known, settings.arena)):
                rows = board.standings(known, settings.arena) if board else []
                new = sorted({id for id, each in known.items() if each.fights} - {row.submission_id for row in rows})
                self._rows = inputs, rows + [unrated(id, known[id], settings.arena) for id in new]
            return self._rows[1]

    def close(self) -> None:
        if self._open:
            self._open[1].close()

    def _fitted(self, settings: Settings, known: Mapping[str, Entrant]) -> "Leaderboard | None":
        board = self._board
        with self.database(settings) as database:
            from reconciler.arena.tally import Tally, read_tally

            with database.transaction(writes=False) as connection:
                tally = read_tally(connection, board.tally if board else Tally())
            if not tally.last:
                return None
            from reconciler.arena.leaderboard import Leaderboard, adoptions

        adopted = adoptions(tally, known)
        return board if board and board.tally is tally and board.adopted == adopted else Leaderboard(tally, adopted)
