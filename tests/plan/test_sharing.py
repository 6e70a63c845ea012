"""Plans of shared workloads, adapters and workloads that sleep."""

import json
from dataclasses import replace

import pytest

from reconciler.cli.authoring.plan_views import as_json, as_markdown, as_text
from reconciler.plan import forecast
from reconciler.plan.ideal import State
from tests.hub.checkpoints import llama_tensors, lora_tensors, write_adapter, write_checkpoint
from tests.plan.test_outlook import CHAT, hub, kinds, plan, user

__all__ = ["hub", "user"]

SHARES = CHAT + "serving: {share: true}\n"
SLEEPS = CHAT + "serving: {replicas: 0}\n"
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
LLAMA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 8192}


def submit(user, **files):
    for id, text in files.items():
        path = user.folder / f"submissions/{id}.yaml"
        path.unlink() if text is None else path.write_text(text)


def told(result):
    return {change.id: (change.action, kinds(change)) for change in result.changes}


def gpus(result):
    return [(each.change, each.max_change, each.asleep_change, each.cost_per_day) for each in result.gpus]


@pytest.fixture
def publish_adapter(hub, tmp_path):
    """Adapters are resolved against tiny bases, which then get the shape of Llama 3 8B: hashing 16 GB is too slow."""
    from reconciler import hub as library

    def publish(name, base, rank):
        tensors = lora_tensors(rank, {"model.layers.0.self_attn.q_proj": (32, 32)})
        folder = write_adapter(tmp_path / name, tensors, r=rank, base_model_name_or_path=base, lora_alpha=rank)
        hub.publish(f"acme/{name}", folder)
        return f"model_repo: acme/{name}\n"

    for name in ("one", "two"):
        hub.publish(f"acme/{name}", write_checkpoint(tmp_path / name))
    folder = write_checkpoint(tmp_path / "models/acme/large", llama_tensors(**LLAMA_8B), **LLAMA_8B)
    large = library.open_served("acme/large", None, [folder.parent.parent], hashed=False).model
    assert round(large.num_parameters / 1e9) == 8
    resolve = library.resolve

    def on_large_base(*arguments):
        model = resolve(*arguments)
        return (
            replace(model, base=replace(large, repo=model.base.repo, commit=model.base.commit)) if model.base else model
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "resolve", on_large_base)
        yield publish


@pytest.mark.parametrize(
    ("budget", "hub_answers"), [("", True), ("  gpu_budget: 2\n", True), ("  gpu_budget: 2\n", False)]
)
def test_thirty_adapters_of_two_bases_take_two_gpus(user, hub, publish_adapter, budget, hub_answers):
    submit(user, a=None)
    user.append("reconciler.yaml", budget)
    user.commit()
    for n in range(30):
        base = f"acme/{('one', 'two')[n % 2]}"
        text = publish_adapter(f"tune{n}", base, (4, 16, 64)[n % 3])
        submit(user, **{f"t{n:02}": text + f"base_repo: {base}\n" * (not hub_answers)})
    hub.outage = None if hub_answers else 401
    result = plan(user)
    text = as_text(result)
    assert (result.ok, gpus(result)) == (True, [(2, 2, 2, 96)])
    assert [change.action for change in result.changes] == ["start"] * 2 + ["join"] * 28
    packed = [step.text for change in result.changes for step in change.steps if step.kind == "pack"]
    assert sorted(packed) == [f"pack acme/{n} (quantization: none)" for n in ("one", "two")] + ["pack its adapter"] * 30
    assert {(change.share.owners, change.share.cost_per_day) for change in result.changes} == {(15, 3.2)}
    assert "GPUs, NVIDIA L40S: +2\n" in text
    assert as_markdown(result).count("+kind: InferenceService") == text.count("+kind: InferenceService") == 2
    if hub_answers:
        assert len([line for line in text.splitlines() if not line.startswith("  +")]) < 70


def test_an_adapter_joins_its_base_unless_its_rank_outgrows_the_server(user, publish_adapter):
    submit(user, b=publish_adapter("first", "acme/one", 8))
    user.commit()
    submit(user, c=publish_adapter("second", "acme/one", 16))
    result = plan(user)
    assert (told(result), result.gpus) == ({"c": ("join", "pack join gate promote")}, [])
    submit(user, c=publish_adapter("third", "acme/one", 64))
    result = plan(user)
    assert told(result) == {"b": ("join", "join gate promote stop"), "c": ("start", "pack reuse start gate promote")}
    assert (result.changes[0].why, result.gpus) == (["another submission needs a larger shared workload"], [])


def test_a_joiner_starts_nothing_and_only_the_last_to_leave_stops_the_workload(user):
    submit(user, a=SHARES, b=SHARES)
    user.commit()
    submit(user, b=None, c=SHARES + "generation_params: {temperature: 0.3}\n")
    result = plan(user)
    assert (told(result), result.gpus) == ({"b": ("delete", "withdraw leave"), "c": ("join", "join gate promote")}, [])
    assert "kind: InferenceService" not in as_text(result)
    assert "The part of each is 0.5 x NVIDIA L40S, or 24.00 a day." in as_text(result)

    submit(user, c=CHAT + "serving: {share: true, replicas: 2, max_replicas: 3}\n")
    result = plan(user)
    assert (told(result)["c"], gpus(result)) == (("join", "update join gate promote"), [(1, 2, 1, 48)])

    submit(user, a=None, c=None)
    result = plan(user)
    assert told(result) == {"a": ("delete", "withdraw leave free"), "b": ("delete", "withdraw stop free")}
    assert gpus(result) == [(-1, -1, -1, -48)]


def test_it_points_out_what_sharing_would_save_and_sharing_saves_that(user):
    variants = {id: f"generation_params: {{temperature: 0.{n}}}\n" for n, id in enumerate("abc", 1)}
    submit(user, **{id: CHAT + text for id, text in variants.items()}, d=CHAT + "serving: {gpu_count: 2}\n")
    result = plan(user)
    assert json.loads(as_json(result))["savings"] == [
        {"ids": list("abc"), "model_repo": "acme/chat", "workloads": 3, "gpus": {"NVIDIA L40S": 2}, "cost_per_day": 96}
    ]
    assert "serving.share: true in a, b, c would run acme/chat on 1 workload, not 3, and save 2 x" in as_text(result)
    user.commit()
    submit(user, **{id: SHARES + text for id, text in variants.items()})
    result = plan(user)
    assert (gpus(result), result.savings) == ([(-2, -2, -2, -96)], [])
    assert [change.action for change in result.changes] == ["restart", "join", "join"]


def test_sleepers_count_as_awake_and_take_turns_in_a_full_budget(user):
    user.append("reconciler.yaml", "  gpu_budget: 1\n")
    submit(user, a=SLEEPS, b=SLEEPS)
    result = plan(user)
    assert ([change.action for change in result.changes], gpus(result)) == (["update", "start"], [(1, 1, -1, 48)])
    assert "stop" not in kinds(result.changes[0])
    assert "Awake, it takes 1 x NVIDIA L40S, or 48.00 a day." in as_text(result)
    assert "While all that may sleep is asleep: -1 NVIDIA L40S, -48.00 a day" in as_text(result)


@pytest.mark.parametrize("share", [False, True])
def test_a_workload_that_is_asleep_is_no_change_and_wakes_only_for_a_gate(rig, share):
    def steps():
        rig.repository.fetch()
        start = State(rig.live.with_artifacts(rig.store.list()), rig.repository.status.entries)
        result = forecast.forecast(
            rig.repository.desired({"a"}, False), start, rig.backend.planner, None, rig.clock.now
        )
        assert not result.unfinished
        return {id: " ".join(step.kind for step in found) for id, found in result.steps.items()}

    serving = {"replicas": 0, "idle_seconds": 60, "share": share}
    rig.submit("a", serving=serving)
    rig.settle()
    rig.spend(300, passes=6)
    assert (len(rig.live.sleeps), rig.live.workloads, steps()) == (1, {}, {})
    rig.submit("a", serving=serving, generation_params={"temperature": 0.3})
    assert steps() == {"a": "wake regate promote"}
    rig.delete("a")
    assert steps() == {"a": "withdraw stop free"}
