"""Transactions on SQLite or PostgreSQL, whose tables are first brought up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, func, make_url, select
from sqlalchemy.exc import SQLAlchemyError

from reconciler.faults import Outage
from reconciler.redaction import redact

CONNECT_SECONDS = 5
# SQLite has one writer, so a vote may have to wait for an import.
BUSY_SECONDS = 60
_MIGRATION_LOCK = 0x6172656E61


class Connector:
    """`place` is an SQLite file or a PostgreSQL URL. Whatever fails is an `Outage`."""

    def __init__(self, place: Path | str) -> None:
        self._place, self._migrated = place, False
        self.name = redact(str(place))
        with self._failing():
            self._engine = _sqlite(place) if isinstance(place, Path) else _postgresql(place)

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[Connection]:
        """What it wrote is durable once it ends."""
        with self._failing():
            if not self._migrated:
                self._migrate()
                self._migrated = True
            with self._begin(writes) as connection:
                yield connection

    def check(self) -> None:
        """Whether it can be used, without making or changing a table."""
        with self._failing():
            self._is_behind(_migrations())

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, writes: bool) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if isinstance(self._place, Path):
                connection.exec_driver_sql("PRAGMA synchronous = FULL")
                # A reader that turns into a writer would fail at once where another writes, and not wait.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection

    def _migrate(self) -> None:
        """Under a lock, since replicas start together."""
        config = _migrations()
        if isinstance(self._place, Path):
            self._place.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self._place}.lock"):
                self._is_behind(config)  # refuses a newer file, which setting the journal mode would write to
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        if self._is_behind(config):
            with self._begin(writes=True) as config.attributes["connection"]:
                if not isinstance(self._place, Path):
                    config.attributes["connection"].execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                command.upgrade(config, "head")

    def _is_behind(self, config: Config) -> bool:
        steps = [step.revision for step in ScriptDirectory.from_config(config).walk_revisions()]
        with self._begin(writes=False) as connection:
            found = MigrationContext.configure(connection).get_current_revision()
        if found not in (None, *steps):
            message = f"the battles database {self.name} has version {found}, from a newer reconciler; upgrade this one"
            raise Outage("DatabaseTooNew", message)
        return found != steps[0]

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            self._migrated = False  # it may come back empty
            cause = redact(str(getattr(error, "orig", None) or error).strip().partition("\n")[0])
            raise Outage("DatabaseUnavailable", f"cannot use the battles database {self.name}: {cause}") from None


def _migrations() -> Config:
    config = Config()
    config.set_main_option("script_location", "reconciler.arena:migrations")
    return config


def _sqlite(path: Path) -> Engine:
    # With no pool, a file that was deleted or replaced is never written to behind its name's back.
    options = {"timeout": BUSY_SECONDS, "isolation_level": None}
    return create_engine(URL.create("sqlite", database=str(path)), poolclass=NullPool, connect_args=options)


def _postgresql(text: str) -> Engine:
    try:
        url = make_url(text).set(drivername="postgresql+psycopg")
    except ValueError:  # its text may hold a part of the password
        raise SQLAlchemyError("its port is no number. Percent-encode any @, : or / in the password") from None
    patience = {"connect_timeout": CONNECT_SECONDS, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
    options = {name: value for name, value in patience.items() if name not in url.query}
    return create_engine(url, pool_pre_ping=True, connect_args=options)
