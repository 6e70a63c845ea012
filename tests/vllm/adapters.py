"""LoRA adapters in the real vLLM, by the rendered pod and the real mirror. Only `make test-vllm` collects this file."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner
from reconciler.checks.gates.adapter import AdapterCheck
from reconciler.checks.gates.fidelity import FidelityCheck
from reconciler.checks.gates.stress.gate import StressCheck
from reconciler.core.names import shared_owner
from reconciler.core.sharing.servers import least_sharing, server_of
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Candidate, Pin
from reconciler.spec.defaults import build_settings, build_submission
from tests.adapters import make_adapter, smol_folder
from tests.engine.adapters import PROMPT, TOKENS, reply_of_peft
from tests.engine.running import engine_process
from tests.models import SMOL
from tests.vllm.contract import SETTINGS, SUBMISSION, assert_same_answer, assert_same_refusal, reconciler
from tests.vllm.server import adapted, vllm_server

BASE, OWNER = "0" * 24, shared_owner(SMOL)
ADAPTERS = {
    "plain": {"seed": 1, "strength": 0.3},
    "patterns": {"seed": 2, "strength": 0.3, "rank_pattern": {"down_proj": 16}, "alpha_pattern": {"up_proj": 3}},
    "faint": {"seed": 3, "strength": 0.01, "target_modules": ["q_proj", "v_proj"]},
    "untrained": {"strength": 0},
    "too_wide": {"rank": 32},
    "late": {"seed": 4},
}
KEYS = {name: f"{at:024x}" for at, name in enumerate(ADAPTERS, 1)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds the `store`, the adapters as they were `trained`, and one that is packed but `held` back."""
    root = tmp_path_factory.mktemp("lora")
    reconciler("pack", SMOL, "--quantization", "none", "--to", root / "store" / BASE)
    for name, config in ADAPTERS.items():
        trained = make_adapter(smol_folder(), root / "trained" / name, base_repo=SMOL, **config)
        reconciler(
            "pack", trained, f"--adapter-of={BASE}", "--to", root / ("held" if name == "late" else "store") / KEYS[name]
        )
    return root


@pytest.fixture(scope="module")
def pod():
    submission, settings = build_submission("plain", SUBMISSION), build_settings(SETTINGS)
    base = Model(SMOL, "a" * 40, "LlamaForCausalLM", 135_000_000)
    adapter = replace(base, repo="trained/plain", rank=8, base=base)
    server = server_of(submission, adapter, least_sharing(submission, adapter, BASE, settings).capacity, settings)
    return KubernetesPlanner(settings, {}).workload(server, Pin(base, None, 0), BASE).manifest["spec"]["predictor"]


@pytest.fixture(scope="module")
def servers(pod, root):
    """The URLs of vLLM and of the engine, which share the folder of one mirror."""
    model, (server, mirror), [prepare] = root / "store" / BASE, pod["containers"], pod["initContainers"]

    def moved(text):
        return text.replace("/mnt/adapters", str(root / "adapters")).replace("/dev/termination-log", str(root / "end"))

    def arguments(container):
        command, _, *rest = container["args"]
        return [command, str(model), *(moved(each).replace("/mnt/models", str(model)) for each in rest)]

    reconciler(*arguments(prepare))
    server = server | {"env": [each | {"value": moved(each["value"])} for each in server["env"]]}
    (home := root / "home").mkdir()
    (folder, *flags), env = adapted(server, model, 0, home)
    with subprocess.Popen([sys.executable, "-m", "reconciler", *arguments(mirror)]) as mirroring:
        try:
            with vllm_server(server, model, home) as vllm, engine_process(folder, *flags, env=env) as engine:
                yield vllm, engine.url
        finally:
            mirroring.kill()


def post(url, path="/v1/completions", **body):
    return httpx.post(url + path, json=body, timeout=300, trust_env=False)


def greedy(url, model, **fields):
    return post(url, model=model, prompt=PROMPT, max_tokens=TOKENS, temperature=0, **fields)


def gate(check, url, name):
    candidate = Candidate(url, build_submission(name, SUBMISSION), KEYS[name], base_model=OWNER)
    result = check.run(candidate, lambda line: None, threading.Event())
    print(f"\n{name}: {result}")
    return result.failure and result.failure.reason


def test_an_adapter_is_unknown_before_delivery_and_served_after_with_no_restart(servers, root):
    before = [greedy(url, KEYS["late"]) for url in servers]
    assert before[0].status_code == 404
    assert_same_refusal(*before)
    shutil.move(root / "held" / KEYS["late"], root / "store")
    assert gate(AdapterCheck(), servers[0], "late") is None
    assert_same_answer(*(greedy(url, KEYS["late"]) for url in servers))


def test_replies_differ_by_adapter_and_are_those_of_peft_alone(servers, root):
    expected = {
        KEYS[name]: reply_of_peft(smol_folder(), root / "trained" / name) for name in ("plain", "patterns", "late")
    }
    adapters = list(expected)
    expected[OWNER] = reply_of_peft(smol_folder())
    print(f"\n{expected}")
    assert len(set(expected.values())) == len(expected)
    for url in servers:
        with ThreadPoolExecutor(len(adapters)) as threads:
            replies = list(threads.map(greedy, [url] * len(adapters), adapters))
        # The base goes alone. In a batch with adapters, vLLM's CPU kernels give it one of them.
        replies.append(greedy(url, OWNER))
        assert [reply.json()["choices"][0]["text"] for reply in replies] == list(expected.values())


def test_the_engine_scores_and_tokenizes_for_an_adapter_as_vllm_does(servers):
    assert_same_answer(*(greedy(url, KEYS["patterns"], prompt_logprobs=0) for url in servers))
    assert_same_answer(*(post(url, "/tokenize", model=KEYS["plain"], prompt=PROMPT) for url in servers))


def test_the_engine_refuses_a_rank_over_the_servers_as_vllm_does(servers):
    assert_same_refusal(*(greedy(url, KEYS["too_wide"]) for url in servers))


@pytest.mark.parametrize(
    ("name", "reason"),
    [("plain", None), ("faint", None), ("untrained", "AdapterHasNoEffect"), ("too_wide", "AdapterNotLoaded")],
)
def test_the_gate_passes_only_an_adapter_that_loads_and_changes_something(servers, name, reason):
    assert gate(AdapterCheck(), servers[0], name) == reason


@pytest.mark.parametrize("check", [FidelityCheck(), StressCheck()], ids=lambda check: check.name)
def test_an_adapter_passes_the_other_gates(servers, check):
    assert gate(check, servers[0], "late") is None


def test_the_routes_that_load_and_unload_are_closed(servers, root):
    path = str(root / "trained/plain")
    for url in servers:
        refused = [
            post(url, "/v1/load_lora_adapter", lora_name="mine", lora_path=path),
            post(url, "/v1/unload_lora_adapter", lora_name=KEYS["plain"]),
            post(url, "/adapters", name="mine", src=path),
            httpx.delete(f"{url}/adapters/{KEYS['plain']}", trust_env=False),
        ]
        assert [reply.status_code for reply in refused] == [403] * 4
        assert [greedy(url, model).status_code for model in ("mine", f"./{KEYS['plain']}", KEYS["plain"])] == [
            404,
            404,
            200,
        ]
