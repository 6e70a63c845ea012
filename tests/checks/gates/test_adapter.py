import itertools
import random
import threading
from contextlib import contextmanager

import pytest

from reconciler.checks.gates import adapter
from reconciler.checks.gates.adapter import AdapterCheck, judge
from reconciler.checks.gates.registry import GATES
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Candidate
from reconciler.faults import Retry
from reconciler.spec.defaults import build_submission
from tests.adapters import make_adapter
from tests.checks.server import Server, closed_port, error
from tests.engine.adapters import deliver, resolve_from
from tests.engine.running import engine_thread, load

SUBMISSION = build_submission("mine", {"model_repo": "acme/lora"})


def gate(url, model="key", progress=lambda line: None, cancel=None):
    candidate = Candidate(url, SUBMISSION, model, base_model="shared:tiny")
    return AdapterCheck().run(candidate, progress, cancel or threading.Event())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@pytest.fixture(scope="module")
def engine(tiny_model, folder):
    make_adapter(tiny_model, folder / "real", base_repo=str(tiny_model))
    make_adapter(tiny_model, folder / "untrained", base_repo=str(tiny_model), strength=0)
    deliver(folder / "real", folder / "dora", tiny_model, use_dora=True)
    flags = "--enable-lora", "--served-model-name=shared:tiny"
    with pytest.MonkeyPatch.context() as patch:
        resolve_from(patch, folder)
        with engine_thread(load(tiny_model, *flags), str(tiny_model), *flags) as url:
            patch.undo()
            yield url


def test_it_is_the_first_gate_of_an_adapter_and_none_of_a_whole_model():
    base = Model("acme/tiny", "a" * 40, None, 1)
    lora = Model("acme/lora", "b" * 40, None, 1, rank=8, base=base)
    first = [next(each.name for each in GATES if each.applies_to(SUBMISSION, model)) for model in (lora, base)]
    assert first == ["adapter", "fidelity"]


@pytest.mark.parametrize(
    ("name", "reason"), [("real", None), ("untrained", "AdapterHasNoEffect"), ("dora", "AdapterNotLoaded")]
)
def test_only_an_adapter_that_loads_and_changes_something_passes(engine, name, reason):
    failure = gate(engine, name).failure
    assert (failure and (failure.kind, failure.reason)) == (reason and ("terminal", reason))


def test_it_waits_for_the_mirror(engine, folder, tiny_model):
    said = []

    def deliver_after_two_misses(line):
        said.append(line)
        if len(said) == 3:
            deliver(folder / "real", folder / "late", tiny_model)

    result = gate(engine, "late", deliver_after_two_misses)
    assert (result.failure, len(said)) == (None, 4)
    assert result.figures.delivery_seconds > 0
    assert result.figures.effect > result.figures.noise == 0


def test_an_adapter_that_never_arrives_is_tried_again(engine, monkeypatch):
    monkeypatch.setattr(adapter, "DELIVERY_SECONDS", 0)
    failure = gate(engine, "absent").failure
    assert (failure.kind, failure.reason) == ("retry", "AdapterNotDelivered")


def test_the_wait_can_be_cancelled(engine):
    cancel, lines = threading.Event(), itertools.count()
    with pytest.raises(Retry, match="cancelled"):
        gate(engine, "absent", lambda line: next(lines) and cancel.set(), cancel)


@contextmanager
def service(refusal_of):
    """Replicas behind a Service. `refusal_of(number)` is what that connection's replica says to the adapter."""
    with Server(models=["key", "shared:tiny"]) as server:
        numbers, connection, answer, server.answered = itertools.count(), threading.local(), server.answer, []

        def by_connection(path, body, headers):
            if not hasattr(connection, "number"):
                connection.number = next(numbers)
            refusal = body["model"] == "key" and refusal_of(connection.number)
            server.answered.append("refused" if refusal else body["model"])
            return refusal or answer(path, body, headers)

        server.answer = by_connection
        yield server


def test_it_goes_on_only_after_a_run_of_connections_that_all_have_the_adapter():
    with service(lambda number: number in (1, 5, 20) and error(404, "no such model")) as server:
        gate(server.url)
    assert server.answered.index("shared:tiny") == 21 + adapter.IN_A_ROW


@pytest.mark.parametrize(("status", "reason"), [(400, "AdapterNotLoaded"), (500, "RequestsFailed")])
def test_one_replica_that_keeps_failing_fails_the_gate(status, reason):
    with service(lambda number: number % 2 and error(status, "no")) as server:
        assert gate(server.url).failure.reason == reason


def test_a_server_that_is_gone_is_not_blamed_on_the_adapter():
    with closed_port() as url:
        assert gate(url).failure.reason == "ServiceUnreachable"


@pytest.mark.parametrize(("effect", "passes"), [(0, 0), (0.1, 200)])
def test_the_noise_of_batching_is_not_taken_for_an_effect(effect, passes):
    """In half of the requests, at random, the batch is one that moves each log-probability by about 0.02."""
    chance = random.Random(0)

    def answers(truth):
        return [[each + chance.gauss(0, noise) for each in truth] for noise in chance.choices((0, 0.02), k=3)]

    base = [chance.uniform(0, 8) for _ in range(70)]
    adapted = [each + chance.gauss(0, effect) for each in base]
    assert sum(judge(answers(base), answers(adapted), 0).failure is None for _ in range(200)) == passes
