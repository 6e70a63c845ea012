"""What `decide` carries over from the last pass saves time, and changes no decision."""

import pytest

from reconciler.controller import controller
from reconciler.core import decide as deciding
from reconciler.stored.v1.state import decode_state, encode_state
from tests.controller.rig import MemoryRig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    def both_ways(*arguments, **named):
        anew = deciding.decide(*arguments[:-1], **named)
        made.advanced.clear()
        decision = deciding.decide(*arguments, **named)
        assert decision == anew
        return decision

    def step_submission(snapshot, held, subject, real=deciding.step_submission):
        made.advanced.append(subject.id)
        return real(snapshot, held, subject)

    monkeypatch.setattr(controller, "decide", both_ways)
    monkeypatch.setattr(deciding, "step_submission", step_submission)
    made = MemoryRig(tmp_path)
    made.advanced = []
    made.submit("a", "b")
    made.settle()
    yield made
    made.close()


def test_a_plan_that_is_read_back_is_held_once(rig):
    state = rig.repository.status.entries["a"].state
    again = decode_state(encode_state(state))
    assert again == state
    assert again.promotion.plan is state.promotion.plan


def test_a_fleet_at_rest_is_not_decided_again_unless_time_may_retire_someone(rig):
    rig.run_pass()
    assert rig.run_pass().cache is rig.run_pass().cache
    rig.configure(arena={"retire": {"after_days": 30}})
    rig.settle()
    assert rig.run_pass().cache is not rig.run_pass().cache


def test_only_what_changed_is_decided_again(rig):
    assert rig.advanced == []
    rig.submit("b", model_name="Bee")
    rig.run_pass()
    assert rig.advanced == ["b"]


def test_every_change_is_decided_as_if_nothing_were_remembered(rig):
    for change in (
        lambda: rig.submit("a", quantization="fp8"),
        lambda: rig.backend.delete_workload(rig.record().serving.name),
        lambda: rig.backend.withdraw("a"),
        lambda: rig.store.delete(rig.record().artifact.key),
        lambda: rig.configure(limits={"max_parameters": 1}),
        rig.revert,
        lambda: rig.delete("a"),
    ):
        change()
        assert rig.settle()
        assert "b" not in rig.advanced or rig.record("b").status == "failed"
