import math
from dataclasses import replace

import pytest

from reconciler.core.arena.tracking import served_by
from reconciler.core.types.record import Record
from reconciler.core.types.state import ArenaState, ControllerState, StoredStatus
from reconciler.spec.defaults import build_settings
from tests.arena.votes import votes
from tests.gateway.site import promotion_of

GAP = 400 * math.log10(3)


def entry(id, revision="new", first="new", counted_from=0.0, measured=None, **fields):
    plain = {"status": "deployed", "stage": None, "reason": "", "message": "", "source_commit": "", "timestamp": ""}
    promotion = promotion_of(id, id, **fields)
    served = replace(served_by(promotion, None), **measured or {})
    memory = ControllerState(
        promotion=promotion, arena=ArenaState(revision, "", first, 0, 1.0, counted_from, served=served)
    )
    return StoredStatus(Record(submission_id=id, **plain), memory)


@pytest.fixture
def board(arena):
    def board(new=(), entries=(), **options):
        settings = build_settings({"arena": {"eligibility": {"min_battles": 0}} | options})
        if new:
            with arena.database(settings) as database:
                database.add_votes(new)
        rows = arena.standings(settings, {each.record.submission_id: each for each in entries})
        return {row.submission_id: row for row in rows}

    return board


def ratings(rows):
    return pytest.approx({id: row.celo_rating for id, row in rows.items()}, abs=0.01)


def test_the_mean_is_1114_unless_the_settings_anchor_the_scale(board):
    rows = board(votes({"b>a": 30, "a>b": 10}))
    assert ratings(rows) == {"b": 1114 + GAP / 2, "a": 1114 - GAP / 2}
    assert [(row.rank, row.num_battles, row.num_wins, row.win_ratio) for row in rows.values()] == [
        (1, 40, 30, 0.75),
        (2, 40, 10, 0.25),
    ]
    assert ratings(board(anchor="a", anchor_rating=1000)) == {"a": 1000, "b": 1000 + GAP}
    assert ratings(board(anchor="absent")) == {"b": 1114 + GAP / 2, "a": 1114 - GAP / 2}


def test_groups_that_never_met_are_ranked_apart_and_the_fleets_own_comes_first(board):
    rows = board(votes({"a>b": 3, "b>a": 1, "y>x": 300, "x>y": 100}), [entry("a")])
    assert [(id, row.ranking_group, row.rank) for id, row in rows.items()] == [
        ("a", "main", 1),
        ("b", "main", 2),
        ("y", "with x", 1),
        ("x", "with x", 2),
    ]


def test_results_that_all_went_one_way_are_noted(board):
    rows = board(votes({"a>b": 3, "b>a": 3, "top>a": 5, "b>low": 5, "top>mid": 1, "mid>a": 1}))
    notes = {id: row.rating_note for id, row in rows.items()}
    assert notes == {"top": "never lost", "mid": "one-sided results", "a": None, "b": None, "low": "never won"}


def test_a_new_revision_starts_anew_while_the_old_one_still_joins_its_opponents(board):
    rows = board(votes({"b>a": 30, "a>b": 10, "a>c": 30, "c>a": 10}, {"a": "old"}), [entry("a", "new", "old")])
    assert (rows["a"].num_battles, rows["a"].celo_rating, rows["a"].ineligible_reason) == (0, None, "num_battles<1")
    assert rows["b"].celo_rating - rows["c"].celo_rating == pytest.approx(2 * GAP, abs=0.02)


def test_votes_from_before_a_submission_served_are_those_of_its_first_revision_only(board):
    new = votes({"a>b": 2}) + votes({"b>a": 1}, {"a": "first"})
    assert board(new, [entry("a", "first", "first")])["a"].num_battles == 3
    assert board(entries=[entry("a", "second", "first")])["a"].num_battles == 0


def test_the_only_one_listed_in_its_group_is_not_made_to_look_certain(board):
    row = board(votes({"a>b": 3, "b>a": 1}, {"b": "old"}), [entry("b", "new", "old")])["a"]
    assert row.celo_high - row.celo_low > 100


def test_battles_towards_retirement_count_from_a_redeploy_and_the_rating_keeps_all(board):
    new = [vote._replace(at=at) for at, vote in enumerate(votes({"a>b": 5, "b>a": 5}), 1)]
    rows = board(new, [entry("a", counted_from=8)])
    assert (rows["a"].trial_battles, rows["a"].num_battles, rows["b"].trial_battles) == (3, 10, 10)


@pytest.mark.parametrize(
    ("rule", "reasons"),
    [
        ({"max_output_tokens": 64}, ["max_output_tokens!=64", None, "max_output_tokens unknown"]),
        ({"best_of": 4}, ["best_of!=4", "best_of!=4", "best_of unknown"]),
        ({"max_parameters": 10}, ["model_num_parameters>10", None, "model_num_parameters unknown"]),
        ({"min_family_friendly_score": 0.5}, ["family_friendly_score<0.5", None, "family_friendly_score unknown"]),
        ({"min_battles": 5}, ["num_battles<5", None, "num_battles<5"]),
    ],
)
def test_one_that_breaks_a_rule_has_a_rating_and_no_rank(board, rule, reasons):
    large = {"model_num_parameters": 11, "family_friendly_score": 0.4}
    entries = [
        entry("a", measured=large, generation_params={"max_output_tokens": 65}),
        entry("b", measured={"model_num_parameters": 10, "family_friendly_score": 0.5}),
    ]
    rows = board(votes({"a>b": 3, "b>a": 1, "b>c": 3, "c>b": 1}), entries, eligibility={"min_battles": 0} | rule)
    assert [row.ineligible_reason for row in rows.values()] == reasons
    assert [row.rank for row in rows.values()] == [None if reason else 1 for reason in reasons]
    assert all(row.celo_rating for row in rows.values())


def test_looking_makes_no_database_and_lists_only_what_can_fight(board, tmp_path):
    assert list(board(entries=[entry("a"), entry("judge", task="classify")])) == ["a"]
    assert not (tmp_path / "state").exists()
