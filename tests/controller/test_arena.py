"""Ratings in the records, and retirement, over a real database."""

from contextlib import closing, suppress

import pytest

from reconciler.arena.access import Arena
from reconciler.core.arena.retirement import DAY
from reconciler.core.types.measures import Safety
from reconciler.faults import Failure
from tests.arena.votes import votes
from tests.controller.rig import Killed

C_LOSES = {"a>b": 6, "b>a": 4, "a>c": 9, "c>a": 1, "b>c": 8, "c>b": 2}
ABSENT, DIED = Failure("terminal", "ModelNotFound", "No such model."), Failure("retry", "JobDied", "It was killed.")
RETIRE = {"after_battles": 20, "keep_best": 2}
RETIRED, DEPLOYED = ("inactive", "RetiredByBattles"), ("deployed", "Deployed")


@pytest.fixture
def fleet(rig, tmp_path):
    def vote(results):
        rig.clock.now += 1
        revisions = {id: entry.record.arena_revision or "" for id, entry in rig.repository.status.entries.items()}
        with arena.database(rig.repository.settings) as database:
            database.add_votes([each._replace(at=rig.clock.now) for each in votes(results, revisions)])

    with closing(Arena(tmp_path, tmp_path.joinpath)) as arena:
        rig.ratings.standings, rig.vote = arena.standings, vote
        rig.tasks.resolve_fate = lambda action: ABSENT if action.repo == "acme/absent" else None
        rig.submit(*"ab")
        rig.submit("c", model_repo="acme/other")
        rig.settle()
        yield rig


def retired(rig):
    rig.settle()
    return {id for id, entry in rig.repository.status.entries.items() if entry.record.reason.startswith("Retired")}


def test_figures_are_committed_when_first_rated_and_then_once_an_interval_if_they_changed(fleet):
    before = fleet.record()
    fleet.vote({"a>b": 3, "b>a": 1})
    assert fleet.settle() == {"record": 1}
    record = fleet.record()
    assert (record.num_battles, record.num_wins, record.win_ratio, record.celo_rating) == (4, 3, 0.75, 1209.42)
    assert (record.timestamp, fleet.record("c").num_battles) == (before.timestamp, None)
    assert "| a | deployed | 1209 | 1013 to 1406 | 4 | 3 | 75.0% |" in fleet.git("show", "status:status/README.md")

    fleet.clock.now += 1800
    fleet.vote({"a>c": 1})
    assert (fleet.settle(), fleet.record().num_battles, fleet.record("c").num_battles) == ({"record": 1}, 4, 1)
    fleet.clock.now += 1800
    assert (fleet.settle(), fleet.record().num_battles) == ({"record": 1}, 5)
    fleet.vote({"c>b": 1})
    fleet.clock.now += 1900
    assert not fleet.settle()  # c's own hour is over, and the fleet's is not
    fleet.clock.now += 1800
    assert fleet.settle() == {"record": 1}
    fleet.clock.now += DAY
    assert not fleet.settle()


@pytest.mark.parametrize(
    ("edit", "anew"),
    [
        ({"quantization": "fp8"}, True),
        ({"formatter": {"response_template": "Bot:"}}, True),
        ({"generation_params": {"top_k": 5}}, True),
        ({"redeploy": 1, "serving": {"gpu_count": 2}, "model_name": "A", "gates": {"stress": {"requests": 9}}}, False),
        ({"generation_params": {"top_k": 5}, "gates": {"stress": {"max_p50_seconds": 0.001}}}, False),  # it fails
    ],
)
def test_a_rating_starts_anew_only_when_other_replies_are_served(fleet, edit, anew):
    fleet.vote(C_LOSES)
    fleet.settle()
    fleet.submit("a", **edit)
    fleet.settle()
    assert fleet.record().num_battles == (None if anew else 20)
    fleet.revert()
    fleet.settle()
    assert fleet.record().num_battles == 20


def test_new_weights_of_its_reward_model_start_a_rating_anew(fleet):
    fleet.submit("judge", task="classify")
    fleet.submit("a", reward_model="judge", generation_params={"best_of": 2})
    fleet.settle()
    fleet.vote(C_LOSES)
    for judge, battles in (({"redeploy": 1}, 20), ({"quantization": "fp8"}, None)):
        fleet.submit("judge", task="classify", **judge)
        fleet.settle()
        assert (fleet.record().num_battles, fleet.record("b").num_battles) == (battles, 20)


def test_nobody_is_retired_until_the_settings_ask(fleet):
    fleet.vote({pair: 300 * count for pair, count in C_LOSES.items()})
    fleet.clock.now += 1000 * DAY
    assert not retired(fleet)


def test_the_loser_is_stopped_then_torn_down_and_a_redeploy_gives_it_a_new_trial(fleet):
    source = fleet.configure(arena={"retire": RETIRE | {"after_battles": 21}})
    fleet.vote(C_LOSES)
    assert not retired(fleet)
    fleet.vote({"a>c": 1})
    assert (retired(fleet), fleet.standing("c"), fleet.record("c").num_battles) == ({"c"}, RETIRED, 21)
    assert {service.owner for service in fleet.live.workloads.values()} == {"a", "b"}
    said = " ".join(fleet.git("log", "-1", "--format=%B", "status").split())
    assert said.startswith("c: inactive (RetiredByBattles) c: Retired after 21 battles (after_battles: 21). At ")
    assert "behind 2 of those serving (keep_best: 2). Its weights are kept. To revive it, set redeploy: 1." in said
    assert (fleet.git("rev-parse", "main"), fleet.repository.history("c")[-1].caused_by) == (source, None)

    fleet.submit("c", model_repo="acme/other", generation_params={"top_k": 5})
    fleet.clock.now += 6 * DAY
    assert (retired(fleet), len(fleet.store.list())) == ({"c"}, 2)
    fleet.clock.now += DAY
    assert (retired(fleet), fleet.record("c").status, len(fleet.store.list())) == ({"c"}, "torndown", 1)

    fleet.submit("c", model_repo="acme/other", redeploy=1)
    fleet.settle()
    fleet.vote({"a>c": 20})
    assert (retired(fleet), fleet.standing("c")) == (set(), DEPLOYED)
    fleet.vote({"a>c": 1})
    assert (retired(fleet), fleet.record("c").num_battles) == ({"c"}, 42)
    assert "set redeploy: 2" in fleet.record("c").message


def test_age_retires_those_with_no_place_among_the_best_and_counts_from_a_redeploy(fleet):
    fleet.configure(arena={"retire": {"after_days": 2, "keep_best": 1}})
    fleet.vote({"a>b": 2, "b>a": 1})
    fleet.clock.now += 1.9 * DAY
    fleet.submit("b", redeploy=1)
    assert not retired(fleet)
    fleet.clock.now += 0.2 * DAY
    assert (retired(fleet), fleet.standing("c")) == ({"c"}, ("inactive", "RetiredByAge"))
    fleet.clock.now += 2 * DAY
    assert retired(fleet) == {"b", "c"}


@pytest.mark.parametrize(
    "sparing",
    [
        lambda rig: rig.configure(arena={"retire": {"protected": ["x", "c*"]}}),
        lambda rig: rig.configure(arena={"retire": {"keep_best": 3}}),
        lambda rig: rig.configure(arena={"anchor": "c"}),
        lambda rig: rig.submit("a", gates={"fidelity": {"baseline": "c"}}),
        lambda rig: rig.submit("c", model_repo="acme/other", suspend=True),
        lambda rig: rig.submit("a", state="inactive"),
        lambda rig: rig.vote({"x>c": 9, "c>x": 1, "c>a": 30, "c>b": 30, "x>a": 30}) or rig.submit("b", suspend=True),
    ],
    ids=[
        "protected",
        "among the best",
        "anchor",
        "baseline",
        "suspended",
        "a better one left",
        "only one elsewhere beat it",
    ],
)
def test_the_loser_is_spared(fleet, sparing):
    fleet.vote(C_LOSES)
    fleet.configure(arena={"retire": RETIRE})
    sparing(fleet)
    assert "c" not in retired(fleet)


def test_a_reward_model_or_a_scorer_goes_only_once_nothing_needs_it(fleet):
    fleet.submit("judge", "scorer", task="classify")
    fleet.submit("a", reward_model="judge", generation_params={"best_of": 2})
    fleet.configure(
        safety={"scorer": "scorer"}, arena={"retire": {"after_days": 1, "protected": ["a"], "keep_best": 0}}
    )
    fleet.settle()
    fleet.clock.now += 2 * DAY
    assert retired(fleet) == {"b", "c"}
    fleet.submit("a")
    assert retired(fleet) == {"b", "c", "judge"}
    fleet.revert()
    fleet.settle()
    assert "That is retired: raise its redeploy" in fleet.record().message


def test_neither_a_lucky_start_nor_another_group_nor_a_breach_takes_a_place_among_the_best(fleet):
    fleet.submit("lucky", "x", "y")
    fleet.submit("long", generation_params={"max_output_tokens": 99})
    fleet.settle()
    fleet.configure(arena={"retire": RETIRE, "eligibility": {"max_output_tokens": 64}})
    fleet.vote(C_LOSES | {"lucky>a": 1, "long>a": 30, "a>long": 1, "x>y": 29, "y>x": 1})
    assert retired(fleet) == {"c", "long"}
    assert "not eligible: max_output_tokens!=64" in fleet.record("long").message


def test_places_that_too_few_may_take_go_to_the_highest_rated_and_then_the_newest(fleet):
    for id in "de":
        fleet.clock.now += 60
        fleet.submit(id)
        fleet.settle()
    fleet.configure(arena={"retire": {"after_days": 1, "keep_best": 4}})
    fleet.submit("a", redeploy=1)
    fleet.settle()
    fleet.clock.now += 2 * DAY
    assert retired(fleet) == {"b"}
    fleet.vote({"c>d": 3, "d>c": 1})
    fleet.configure(arena={"retire": {"keep_best": 3}, "eligibility": {"max_output_tokens": 5}})
    assert retired(fleet) == {"b", "e"}
    fleet.configure(arena={"retire": {"keep_best": 1}})
    assert retired(fleet) == {"a", "b", "d", "e"}


def ranks(rig):
    rows = rig.ratings.standings(rig.repository.settings, rig.repository.status.entries)
    return {row.submission_id: row.rank or row.ineligible_reason for row in rows}


@pytest.mark.parametrize(
    "edit",
    [{"model_repo": "acme/absent"}, {"quantization": "fp8", "gates": {"safety": {"min_score": 0.8}}}],
    ids=["a typo", "unsafe"],
)
def test_an_update_that_fails_takes_nothing_from_the_revision_that_serves(fleet, edit):
    fleet.submit("judge", task="classify")
    rules = {"min_battles": 10, "max_parameters": 10**12, "min_family_friendly_score": 0.8}
    fleet.configure(safety={"scorer": "judge"}, arena={"eligibility": rules})
    fleet.settle()
    fleet.vote(C_LOSES)
    fleet.backend.report = lambda plan: {"result": Safety(0.5, 0.05, 100)}
    fleet.submit("a", **edit)
    fleet.settle()
    assert (fleet.record().status, ranks(fleet)) == ("failed", {"a": 1, "b": 2, "c": 3})
    fleet.configure(arena={"retire": RETIRE})
    assert (retired(fleet), bool(fleet.record().serving)) == ({"c"}, True)


def test_a_loser_is_retired_though_its_update_failed_and_its_record_says_both(fleet):
    fleet.vote(C_LOSES)
    fleet.submit("c", model_repo="acme/absent")
    fleet.configure(arena={"retire": RETIRE})
    fleet.settle()
    record = fleet.record("c")
    assert (record.reason, record.serving, "Retired after 20" in record.message) == ("ModelNotFound", None, True)


def test_an_edit_that_never_served_earns_no_rank(fleet):
    fleet.configure(arena={"eligibility": {"min_battles": 10, "max_output_tokens": 5}})
    fleet.vote(C_LOSES)
    fleet.submit("a", state="inactive", generation_params={"max_output_tokens": 5})
    fleet.settle()
    assert ranks(fleet)["a"] == "max_output_tokens!=5"


def test_a_score_that_could_not_be_taken_costs_the_best_a_rank_but_not_its_place(fleet):
    fleet.submit("judge", task="classify")
    fleet.backend.job_fate = lambda plan: DIED if "--model=a" in plan.manifest["args"] else None
    fleet.configure(safety={"scorer": "judge"}, arena={"eligibility": {"min_family_friendly_score": 0.8}})
    fleet.settle()
    fleet.vote(C_LOSES)
    fleet.configure(arena={"retire": RETIRE | {"keep_best": 1}})
    assert (retired(fleet), ranks(fleet)["a"]) == ({"c"}, "family_friendly_score unknown")


@pytest.mark.parametrize("since", [{"c>a": 1, "c>b": 1}, {}])
def test_another_database_is_believed_only_once_the_settings_accept_the_loss(fleet, tmp_path, since):
    fleet.vote(C_LOSES)
    fleet.settle()
    with closing(Arena(tmp_path / "other", tmp_path.joinpath)) as other:
        fleet.ratings.standings = other.standings
        with other.database(fleet.repository.settings) as database:
            database.add_votes(votes(since))
        fleet.configure(arena={"retire": {"after_days": 1, "keep_best": 0}})
        fleet.clock.now += 30 * DAY
        assert (retired(fleet), fleet.record("c").num_battles) == (set(), 20)
        fleet.configure(arena={"accept_lost_battles": True})
        assert (retired(fleet), fleet.record("c").num_battles) == (set("abc"), sum(since.values()) or None)


@pytest.mark.parametrize("trouble", ["unreachable", "gone"])
def test_a_database_that_is_unreachable_or_has_lost_its_votes_retires_nobody(fleet, tmp_path, trouble):
    fleet.vote(C_LOSES)
    fleet.settle()
    fleet.configure(arena={"retire": RETIRE | {"after_days": 1}})
    fleet.ratings.failing = trouble == "unreachable"
    if trouble == "gone":
        (tmp_path / "arena.db").rename(tmp_path / "away.db")
    fleet.clock.now += 30 * DAY
    assert (retired(fleet), fleet.record("c").num_battles) == (set(), 20)
    fleet.ratings.failing = False
    if trouble == "gone":
        (tmp_path / "away.db").rename(tmp_path / "arena.db")
    assert retired(fleet) == {"c"}


@pytest.mark.parametrize("effects", range(1, 6))
def test_a_retirement_ends_after_a_kill_at_any_point_even_with_the_database_down(fleet, effects):
    fleet.vote(C_LOSES)
    fleet.configure(arena={"retire": RETIRE})
    fleet.kill_after = fleet.counts.total() + effects
    with suppress(Killed):
        fleet.settle()
    fleet.restart()
    fleet.ratings.failing = True
    assert (retired(fleet), len(fleet.live.workloads)) == ({"c"}, 2)


def test_turning_retirement_off_revives_nobody_and_tears_down_no_more(fleet):
    fleet.vote(C_LOSES)
    fleet.configure(arena={"retire": RETIRE})
    fleet.settle()
    fleet.revert()
    fleet.clock.now += 30 * DAY
    assert (retired(fleet), fleet.standing("c")) == ({"c"}, RETIRED)
