"""The guard against losing most of the fleet by accident."""

import pytest


def fleet_of(rig, count):
    ids = [f"m{number}" for number in range(count)]
    rig.submit(*ids)
    rig.settle()
    return ids


@pytest.mark.parametrize(("size", "deleted", "left"), [(3, 3, 0), (4, 4, 4), (8, 4, 4), (7, 4, 7), (10, 9, 10)])
def test_pruning_waits_when_more_than_three_and_more_than_half_are_gone(rig, size, deleted, left):
    rig.delete(*fleet_of(rig, size)[:deleted])
    rig.settle()

    assert len(rig.live.workloads) == len(rig.live.addresses) == left
    assert rig.standing("m0") == (("deployed", "PruneHeld") if left == size else ("torndown", "FileDeleted"))


def test_the_flag_releases_them(rig):
    rig.delete(*fleet_of(rig, 5))
    rig.settle()
    rig.settle(allow_prune=True)
    assert (rig.live.workloads, rig.store.artifacts) == ({}, {})


def test_the_setting_releases_only_those_absent_at_its_commit(rig):
    ids = fleet_of(rig, 9)
    rig.configure(prune={"allow": rig.delete(*ids[:5])})
    rig.settle()
    assert len(rig.live.workloads) == 4

    rig.delete(*ids[5:])
    rig.settle()
    assert len(rig.live.workloads) == 4


def test_bringing_the_files_back_costs_nothing(rig):
    rig.delete(*fleet_of(rig, 5))
    rig.settle()
    rig.revert()
    assert rig.settle().keys() == {"record"}
    assert rig.standing("m0") == ("deployed", "Deployed")


def test_inactive_submissions_are_guarded_too(rig):
    ids = fleet_of(rig, 5)
    rig.submit(*ids, state="inactive")
    rig.settle()
    rig.delete(*ids)
    rig.settle()
    assert (rig.standing("m0"), len(rig.store.artifacts)) == (("inactive", "PruneHeld"), 1)


def test_torndown_never_waits(rig):
    rig.submit(*fleet_of(rig, 5), state="torndown")
    rig.settle()
    assert not rig.live.workloads


def test_a_commit_that_releases_nothing_is_named_in_the_record(rig):
    rig.delete(*fleet_of(rig, 5))
    rig.configure(prune={"allow": "abcdef123456"})
    rig.settle()
    assert "It is now abcdef123456, which is not on the source branch" in rig.record("m0").message
