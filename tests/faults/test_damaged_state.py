"""What cannot be decoded is reported, and nothing that it might protect is deleted or overwritten."""

import json
import shutil

import pytest

from tests.witness.fleet import witnessed_fleet

MANIFEST = "reconciler-manifest.json"
# Whether damage also fails the command is not what these tests are about.
ANY_END = (0, 1, 2)
DAMAGE = {
    "garbage": lambda text: "<<<<<<< not JSON\n",
    "a newer format": lambda text: json.dumps(json.loads(text) | {"format": 2}),
}


@pytest.fixture
def fleet(tmp_path, model_folders):
    with witnessed_fleet(tmp_path, model_folders) as fleet:
        yield fleet


@pytest.fixture
def inactive(fleet):
    """Nothing runs, so only the status branch says whose the weights are."""
    fleet.submit("a")
    fleet.sync()
    fleet.submit("a", state="inactive")
    fleet.sync()
    assert (fleet.standing("a"), bool(fleet.stored())) == (("inactive", "Inactive"), True)
    return fleet


def edit_status(fleet, path, change):
    """Returns the new blob's hash."""
    fleet.user.git("switch", "--quiet", "status")
    file = fleet.user.folder / path
    file.write_text(change(file.read_text()))
    fleet.user.commit()
    fleet.user.git("switch", "--quiet", "main")
    return blob(fleet, path)


def blob(fleet, path):
    return fleet.user.git("rev-parse", f"status:{path}")


def test_a_damaged_record_is_written_anew_with_its_pin_and_weights(inactive, tmp_path, model_folders):
    fleet = inactive
    # The model moves on, so that resolving it again would give another pin.
    moved = shutil.copytree(model_folders / "acme/tiny", tmp_path / "moved/acme/tiny")
    (moved / "LICENSE").write_text("Added later.")
    fleet.configure(models={"folders": [str(tmp_path / "moved")]})
    record, stored, pin = fleet.record("a"), fleet.stored(), json.loads(fleet.recorded("loop/a.json"))["pin"]
    edit_status(fleet, "status/a.yaml", lambda text: text.replace("status: inactive", "status: Inactive"))
    said = fleet.sync()

    assert fleet.stored() == stored
    assert json.loads(fleet.recorded("loop/a.json"))["pin"] == pin
    assert (fleet.standing("a"), fleet.record("a")["artifact"]) == (("inactive", "Inactive"), record["artifact"])
    assert "status/a.yaml" in said


def test_weights_outlast_a_deleted_status_branch_while_their_file_has_a_typo(inactive):
    fleet, stored = inactive, inactive.stored()
    fleet.submit("a", state="inactive", quantisation="none")
    fleet.user.git("branch", "--quiet", "-D", "status")
    for _ in range(2):  # the second finds a status branch again, which knows no pin
        fleet.sync(expect=1)
        assert fleet.stored() == stored

    fleet.submit("a")
    fleet.sync()
    assert (fleet.standing("a"), len(fleet.started("pack")), fleet.stored()) == (("deployed", "Deployed"), 1, stored)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("path", ["status/loop/a.json", "status/fleet.json"])
def test_controller_state_that_cannot_be_read_is_reported_and_kept_with_the_weights(inactive, path, damage):
    fleet, stored = inactive, inactive.stored()
    damaged = edit_status(fleet, path, DAMAGE[damage])
    fleet.submit("b", state="inactive")  # so that there is something to commit
    said = fleet.sync(expect=ANY_END)

    assert fleet.stored() == stored
    assert blob(fleet, path) == damaged
    assert path in said


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("state", ["active", "torndown"])
def test_an_artifact_whose_manifest_cannot_be_read_is_reported_and_neither_packed_over_nor_deleted(
    inactive, state, damage
):
    fleet, key = inactive, inactive.record("a")["artifact"]["key"]
    manifest = fleet.store / key / MANIFEST
    manifest.write_text(DAMAGE[damage](manifest.read_text()))
    stored = fleet.stored()
    fleet.submit("a", state=state)
    said = fleet.sync(expect=ANY_END)

    assert fleet.stored() == stored
    assert key in said
