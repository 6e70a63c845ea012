"""An artifact in a folder whose files no longer are those of its manifest."""

import os

import pytest

from tests.witness.fleet import witnessed_fleet

DAMAGE = {"deleted": os.unlink, "truncated": lambda path: os.truncate(path, 1000)}


@pytest.fixture
def fleet(tmp_path, model_folders):
    with witnessed_fleet(tmp_path, model_folders) as fleet:
        yield fleet


@pytest.mark.parametrize("damage", DAMAGE)
def test_weights_with_a_damaged_shard_are_packed_again(fleet, damage):
    fleet.submit("a")
    fleet.sync()
    shard = fleet.store / fleet.record("a")["artifact"]["key"] / "model.safetensors"
    whole = shard.read_bytes()
    DAMAGE[damage](shard)
    fleet.submit("a", redeploy=1)
    fleet.sync()

    assert (len(fleet.started("pack")), fleet.standing("a")) == (2, ("deployed", "Deployed"))
    assert shard.read_bytes() == whole
