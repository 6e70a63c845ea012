import pytest

from tests.spec.test_loader import REPO, file, load_fleet

TASKS = {"a": "generate", "b": "generate", "judge": "classify", "e1": "embed", "e2": "embed"}


def fleet_with(text, name="chat"):
    submissions = (file(f"submissions/{id}.yaml", f"{REPO}task: {task}\n") for id, task in TASKS.items())
    return load_fleet([*submissions, file(f"routes/{name}.yaml", text)])


@pytest.mark.parametrize(
    ("text", "to"),
    [
        (b"\xef\xbb\xbfto: a\r\n", {"a": 100}),
        ("to: {b: 1, a: 3}", {"a": 75, "b": 25}),
        ("to: {a: 0, b: 5}", {"b": 100}),
    ],
)
def test_weights_become_per_cent(text, to):
    route = fleet_with(text).routes["chat"]
    assert (route.to, route.canary) == (to, None)


def test_null_turns_the_canary_off():
    assert fleet_with("to: a\ncanary: null").routes["chat"].canary is None


@pytest.mark.parametrize("text", ["canary: {}", "canary:\n  # steps: [1]"])
def test_an_empty_canary_has_the_defaults(text):
    canary = fleet_with(f"to: a\n{text}").routes["chat"].canary
    assert (canary.steps, canary.step_seconds, canary.min_requests, canary.on_silence) == ((5, 25), 300, 100, "wait")


@pytest.mark.parametrize(
    ("name", "text", "line", "said"),
    [
        ("chat", "# x\nto: jugde", 2, 'did you mean "judge"'),
        ("chat", "to:\n  a: 1\n  judge: 1", 3, "must have one task"),
        ("chat", "to: {e1: 1, e2: 1}", 1, "embeddings are never split"),
        ("chat", "to: e1\ncanary: {}", 2, "embeddings are never split"),
        ("chat", "to: a\ncanary: {steps: [25, 5]}", 2, "larger than the one before"),
        ("chat", "to: a\ncanary: {steps: [100]}", 2, "99"),
        ("chat", "to: {a: -1, b: 1}", 1, "0"),
        ("a", "to: b", 1, "is the id of a submission"),
        ("Chat", "to: b", 1, "no name for a route"),
    ],
)
def test_a_bad_route_is_reported_with_its_line_and_breaks_no_submission(name, text, line, said):
    fleet = fleet_with(text, name)
    [finding] = fleet.broken_routes[name]
    assert (finding.line, said in finding.message, fleet.broken) == (line, True, {}), finding
