import csv
import io
import json
import subprocess
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from reconciler.arena.votes import Vote
from reconciler.arena.writing import write_csv
from reconciler.cli import app
from reconciler.cli.context import Context
from reconciler.cli.fleet import find_state_dir
from reconciler.core.types.standing import Figures
from reconciler.core.types.state import Rated, Served
from reconciler.faults import CannotRun
from reconciler.spec.defaults import build_settings
from tests.gateway.dashboard.stage import Stage, entry_of
from tests.gateway.site import Site

VOTES = "winner,loser\n" + "new,old\n" * 30 + "old,new\n" * 10


@pytest.fixture
def run(tmp_path):
    site = Site(tmp_path)
    (site.fleet / "votes.csv").write_text(VOTES)

    def run(*arguments, expect=0, state="state", **options):
        fleet = ["-C", str(site.fleet), "--state-dir", str(tmp_path / state)]
        done = CliRunner().invoke(app, [*fleet, *map(str, arguments)], catch_exceptions=False, **options)
        assert done.exit_code == expect, done.output
        return done

    return run


def test_a_file_is_imported_once_and_rated_in_every_format(either_database, run):
    first = run("battles", "import", "votes.csv")
    assert "Imported 40 votes" in first.stdout
    assert first.stderr == "note: not submissions of this fleet, and rated all the same: old\n"
    assert "40 were there already" in run("battles", "import", "-", input=VOTES.replace("\n", "\r\n")).stdout

    rows = json.loads(run("leaderboard", "--format=json").stdout)
    figures = [(row["submission_id"], row["num_battles"], row["num_wins"], row["celo_rating"]) for row in rows]
    assert figures == [("new", 40, 30, 1209.42), ("old", 40, 10, 1018.58)]
    as_text = [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]
    assert list(csv.DictReader(io.StringIO(run("leaderboard", "--format=csv").stdout))) == as_text
    text = run("leaderboard").stdout
    assert " ".join(text.splitlines()[1].split()) == "- new 1209 1147 to 1272 40 75.0% - num_battles<1000"
    assert "arena.eligibility.min_battles" in text


@pytest.mark.parametrize(
    ("wins", "losses", "shown", "stored"),
    [(177, 136, "56.5%", {"win_ratio": 0.5655}), (15, 1, "6.3%", {}), (23, 9, " 1195 ", {"celo_rating": 1195.5})],
)
def test_the_text_is_rounded_once_and_programs_get_what_records_store(run, wins, losses, shown, stored):
    run("battles", "import", "-", input="winner,loser\n" + "new,old\n" * wins + "old,new\n" * losses)
    assert shown in run("leaderboard").stdout
    assert stored.items() <= json.loads(run("leaderboard", "--format=json").stdout)[0].items()


def test_a_bad_row_or_a_taken_id_imports_nothing(run):
    assert "stdin:42: the loser is missing" in run("battles", "import", "-", input=VOTES + "a,\n", expect=1).stderr
    assert "No votes yet" in run("leaderboard").stdout
    run("battles", "import", "-", input="id,winner,loser\n1,a,b\n")
    refused = run("battles", "import", "-", input="id,winner,loser\n2,a,b\n1,b,a\n", expect=1)
    assert "stdin:3: an earlier vote has this id, for a over b" in refused.stderr
    assert len(run("battles", "export", "--format=jsonl").stdout.splitlines()) == 1
    with pytest.raises(CannotRun, match="there is no file"):
        run("battles", "import", "absent.csv")


@pytest.mark.parametrize("name", ["all.csv", "all.jsonl"])
def test_an_export_adds_nothing_to_its_own_database_and_restores_another_whole(run, arena, tmp_path, name):
    said = json.dumps({"messages": ['a, "b"\r\n\u2028é']}, separators=(",", ":"), ensure_ascii=False)
    with arena.database(build_settings({})) as database:
        database.add_votes([Vote("1", ("new", "a" * 24), ("old", ""), 1700000000.25, said)])
    run("battles", "import", "votes.csv")
    run("battles", "export", tmp_path / name)
    assert "Imported 0 votes" in run("battles", "import", tmp_path / name).stdout
    assert "Imported 41 votes" in run("battles", "import", "--restore", tmp_path / name, state="other").stdout
    assert run("battles", "export", state="other").stdout == run("battles", "export").stdout
    first = json.loads(run("battles", "export", "--format=jsonl", state="other").stdout.split("\n")[0])
    assert (first["time"], first["conversation"]) == ("2023-11-14T22:13:20.250000Z", json.loads(said))
    assert "votes.csv:2: --restore takes" in run("battles", "import", "--restore", "votes.csv", expect=1).stderr


def test_a_backup_that_was_imported_plainly_is_put_right_by_restoring_it(either_database, run, arena):
    backup = "id,time,winner,loser,winner_revision,loser_revision\n" + "".join(
        f"{day},2026-01-0{day}T00:00:00Z,new,old,{revision * 24},{'c' * 24}\n" for day, revision in enumerate("aab", 1)
    )

    def battles():
        return {row.submission_id: row.num_battles for row in arena.standings(build_settings({}), {})}

    assert "--restore" in run("battles", "import", "-", input=backup).stderr
    assert battles() == {"new": 3, "old": 3}
    assert "Imported 3 votes" in run("battles", "import", "--restore", "-", input=backup).stdout
    assert battles() == {"new": 1, "old": 3}
    assert "Imported 0 votes" in run("battles", "import", "--restore", "-", input=backup).stdout
    with pytest.raises(CannotRun, match="there is no folder"):
        run("battles", "export", "absent/all.csv")


def test_votes_imported_before_any_loop_ran_are_the_clones_and_not_its_origins(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "states"))
    monkeypatch.delenv("RECONCILER_STATE_DIR", raising=False)
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", Site(tmp_path).fleet, clone], check=True)
    assert CliRunner().invoke(app, ["-C", str(clone), "battles", "import", "-"], input=VOTES).exit_code == 0
    assert (find_state_dir(Context(clone, None), None).path / "arena.db").exists()


def test_doctor_warns_of_lost_votes_and_a_row_describes_the_revision_that_is_rated(tmp_path):
    stage, entry = Stage(tmp_path), entry_of("a", model_repo="acme/later", model_num_parameters=10**9, num_battles=50)
    figures = Figures(**dict.fromkeys(Figures.__annotations__) | {"num_battles": 50, "num_wins": 1})
    arena = replace(entry.state.arena, rated=Rated(figures, 0), served=Served("", "acme/tiny", 10**6, 1, 1, 1, 0.5))
    stage.record(replace(entry, state=replace(entry.state, arena=arena)))
    stage.vote({("a", "b"): 1})

    def rows(command):
        fleet = ["-C", str(stage.fleet), "--state-dir", str(stage.home.path)]
        return json.loads(CliRunner().invoke(app, [*fleet, command, "--format=json"]).stdout)

    [check] = [each for each in rows("doctor") if each["check"] == "database"]
    assert (check["status"], "accept_lost_battles" in check["message"]) == ("warn", True)
    row = rows("leaderboard")[0]
    assert (row["model_repo"], row["model_size"], row["family_friendly_score"]) == ("acme/tiny", "1M", 0.5)


def test_doctor_reads_the_database(either_database, run):
    run("battles", "import", "votes.csv")
    [check] = [each for each in json.loads(run("doctor", "--format=json").stdout) if each["check"] == "database"]
    assert (check["status"], check["message"].endswith("can be read")) == ("ok", True)


@pytest.mark.parametrize("url", ["postgresql://me:hunter2@db/arena", "postgres://me@db/arena?password=hunter2"])
def test_a_password_in_the_settings_is_refused_and_not_repeated(run, tmp_path, url):
    next(tmp_path.glob("*/reconciler.yaml")).write_text(f"arena: {{database: '{url}'}}\n")
    said = run("validate", expect=1).output
    assert "PGPASSWORD" in said
    assert "hunter2" not in said


def test_a_name_is_no_formula_in_a_spreadsheet():
    write_csv(
        ["name", "rating"], [{"name": " =1+1", "rating": -5.0}, {"name": "a\r=2", "rating": None}], out := io.StringIO()
    )
    assert out.getvalue() == 'name,rating\r\n\' =1+1,-5.0\r\n"a\r=2",\r\n'
