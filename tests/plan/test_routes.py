import pytest

from tests.plan.test_outlook import CHAT, hub, kinds, plan, user  # noqa: F401


@pytest.fixture
def routed(user):  # noqa: F811
    for folder in ("routes", "evals"):
        (user.folder / folder).mkdir()
    user.append("routes/chat.yaml", "to: a\n")
    user.append("evals/support.csv", "input,target\nHi,Hello\n")
    user.append("submissions/a.yaml", "gates: {eval: {cases: support}}\nserving: {standby_seconds: 86400}\n")
    user.commit()
    return user


def changes(routed, **files):
    for name, text in files.items():
        path = routed.folder / ("routes" if name == "chat" else "submissions") / f"{name}.yaml"
        path.write_text(text) if text else path.unlink()
    result = plan(routed)
    return result.ok, {change.id: change for change in result.changes}


def test_a_canary_is_planned_step_by_step(routed):
    assert changes(routed) == (True, {})
    ok, found = changes(routed, b=CHAT, chat="to: b\ncanary: {}\n")
    route = found["routes/chat"]
    assert (ok, found.keys(), route.action, route.why) == (True, {"b", "routes/chat"}, "move", ["to: a -> b"])
    assert [step.text for step in route.steps] == [
        "try 5% of the traffic on b for 300 s and 100 requests",
        "try 25% of the traffic on b for 300 s and 100 requests",
        "send all traffic to b",
    ]


def test_deleting_a_target_fails_the_route_and_holds_the_target(routed):
    ok, found = changes(routed, a=None)
    assert (ok, {id: each.action for id, each in found.items()}) == (False, {"a": "hold", "routes/chat": "invalid"})
    ok, found = changes(routed, chat=None)
    assert (ok, {each.action for each in found.values()}) == (True, {"delete"})


def test_a_route_that_the_base_has_broken_too_blocks_no_other_change(routed):
    routed.append("routes/chat.yaml", "canery: {}\n")
    routed.commit()
    assert changes(routed, b=CHAT)[0]


def test_an_edited_set_gates_again_and_a_new_service_leaves_the_old_on_standby(routed):
    routed.append("evals/support.csv", "Bye,Goodbye\n")
    [change] = plan(routed).changes
    assert (change.action, change.why) == ("gate again", ["its cases changed"])
    routed.append("submissions/a.yaml", "redeploy: 1\n")
    assert kinds(plan(routed).changes[0]) == "reuse restart gate promote standby"
