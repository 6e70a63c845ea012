import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, select, text

from reconciler.arena import database as module
from reconciler.arena.access import DATABASE_URL, NoDatabase
from reconciler.arena.database import Database
from reconciler.arena.tables import battles, metadata
from reconciler.arena.tables import votes as table
from reconciler.arena.votes import KeyTaken, Vote
from reconciler.controller.platform import arena_of
from reconciler.controller.state_directory import StateDirectory
from reconciler.faults import Outage
from reconciler.git.plumbing.remote import Remote
from reconciler.spec.defaults import build_settings
from tests.arena.votes import votes

SETTINGS = build_settings({})
A, B = ("a", "1"), ("b", "2")


@pytest.fixture
def database(either_database, arena):
    with arena.database(SETTINGS) as database:
        yield database


def counted(arena):
    return {row.submission_id: row.num_wins for row in arena.standings(SETTINGS, {})}


def test_the_migrations_give_the_tables_that_the_code_uses(database):
    with database.transaction(writes=False) as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_replicas_that_start_together_all_find_the_tables(either_database, arena):
    def start(number):
        with closing(Database(arena.place(SETTINGS))) as database:
            return database.add_votes([Vote(str(number), A, B)])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [1] * 4


def test_a_database_of_a_newer_release_is_refused(database, arena):
    with database.transaction(writes=True) as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with closing(Database(arena.place(SETTINGS))) as again, pytest.raises(Outage, match="from a newer reconciler"):
        again.ping()


def test_of_votes_that_race_for_one_battle_one_counts_and_all_hear_which(database):
    id = database.open_battle(A, B, '{"said": "\\u0000é"}')
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda side: database.vote(id, side), "abababab"))
    [vote] = database.votes()
    assert {result.winner for result in results} == {vote.winner[0]}
    assert (vote.key, vote.conversation) == (id, '{"said": "\\u0000é"}')


def test_a_battle_with_no_vote_lapses_with_its_conversation(database, monkeypatch):
    old = database.open_battle(A, B, "{}")
    monkeypatch.setattr(module, "OPEN_SECONDS", -1)
    assert database.vote(old, "a") is None
    database.open_battle(A, B, None)
    with database.transaction(writes=False) as connection:
        assert connection.scalar(select(func.count()).select_from(battles)) == 1


def test_votes_are_added_all_or_none(database):
    assert database.add_votes([Vote("1", A, B)]) == 1
    with pytest.raises(KeyTaken, match="a over b"):
        database.add_votes([*votes({"c>d": 6000}), Vote("1", B, A)])
    assert database.add_votes([Vote("1", ("a", "3"), B), Vote("2", B, A)]) == 1
    assert [vote[:3] for vote in database.votes()] == [("1", A, B), ("2", B, A)]


def test_the_leaderboard_follows_new_late_and_deleted_votes(database, arena):
    database.add_votes(votes({"a>b": 3, "b>a": 1}))
    assert counted(arena) == {"a": 3, "b": 1}
    database.add_votes(votes({"c>a": 1}))
    assert counted(arena) == {"a": 3, "b": 1, "c": 1}
    with database.transaction(writes=True) as connection:
        gone = connection.execute(table.delete().where(table.c.id == 2).returning(table)).one()
    assert counted(arena) == {"a": 2, "b": 1, "c": 1}
    with database.transaction(writes=True) as connection:
        connection.execute(table.insert(), gone._asdict() | {"at": time.time()})
    assert counted(arena) == {"a": 3, "b": 1, "c": 1}


def test_a_file_that_is_deleted_under_a_gateway_acknowledges_no_vote_that_it_lacks(arena):
    with arena.database(SETTINGS) as database:
        id = database.open_battle(A, B, None)
        arena.place(SETTINGS).unlink()
        with pytest.raises(Outage):
            database.vote(id, "a")
        assert database.vote(database.open_battle(A, B, None), "a").winner == "a"


def test_a_vote_outlasts_a_crash_of_postgresql_and_no_message_has_the_password(postgres, arena, monkeypatch):
    monkeypatch.setenv(DATABASE_URL, postgres.new_database())
    with arena.database(SETTINGS) as database:
        database.vote(database.open_battle(A, B, None), "b")
    postgres.crash()
    try:
        with pytest.raises(Outage, match=r"127\.0\.0\.1.*refused") as caught:
            counted(arena)
    finally:
        postgres.start()
    assert postgres.password not in str(caught.value)
    assert counted(arena) == {"a": 0, "b": 1}


@pytest.mark.parametrize("url", ["mysql://u:hunter2@h/d", "postgresql://u:hunter2@127.0.0.1:x/d", "hunter2"])
def test_a_url_that_cannot_work_is_refused_without_being_shown(arena, monkeypatch, url):
    monkeypatch.setenv(DATABASE_URL, url)
    with pytest.raises(Outage) as caught:
        counted(arena)
    assert "hunter2" not in str(caught.value)


def test_a_file_that_is_no_database_is_left_as_it_is(arena, tmp_path):
    (tmp_path / "notes.db").write_text("my notes " * 100)
    with pytest.raises(Outage, match="not a database"):
        arena.standings(build_settings({"arena": {"database": "sqlite:///notes.db"}}), {})
    assert (tmp_path / "notes.db").read_text() == "my notes " * 100


def test_a_pod_keeps_no_votes_on_its_own_disk(tmp_path, monkeypatch):
    arena = arena_of(StateDirectory(tmp_path, Remote(str(tmp_path)), tmp_path))
    monkeypatch.setitem(os.environ, "KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(NoDatabase, match=DATABASE_URL):
        arena.place(build_settings({"backend": "kubernetes"}))
    assert arena.place(build_settings({})) == tmp_path / "arena.db"
