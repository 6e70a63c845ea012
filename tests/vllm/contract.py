"""What we render and send, against the real vLLM. Only `make test-vllm` collects this file."""

import json
import subprocess
import sys
import threading
from importlib.resources import files
from pathlib import Path

import httpx
import pytest
import yaml

from reconciler.checks.gates.stress.rounds import run_stress
from reconciler.spec.loading.folder import read_folder
from reconciler.spec.loading.loader import load_fleet
from tests.engine.running import engine_process
from tests.models import SMOL, make_tiny_classifier
from tests.vllm.cases import ANSWERED, BASES, CLASSIFIER_ANSWERED, CLASSIFIER_REFUSED, REFUSED
from tests.vllm.server import BIN, adapted, vllm_server

ID = "smol_v1"
SETTINGS = {"name": "contract", "backend": "kubernetes", "store": {"url": "s3://models"}}
STOPS = ["\n", "</s>", "<|im_end|>", "User:", "####"]
CHATML = {
    "memory_template": "<|im_start|>system\n{bot_name}'s persona: {memory}<|im_end|>\n",
    "prompt_template": "<|im_start|>system\n{prompt}<|im_end|>\n",
    "bot_template": "<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
    "user_template": "<|im_start|>user\n{message}<|im_end|>\n",
    "response_template": "<|im_start|>assistant\n{bot_name}:",
}
LIMIT = {"max_input_tokens": 256}
SUBMISSION = {
    "model_repo": SMOL,
    "quantization": "none",
    "generation_params": {"stopping_words": STOPS, "max_input_tokens": 256, "max_output_tokens": 16, "best_of": 2},
    "gates": {"stress": {"requests": 5, "concurrency": 2, "max_failed": 0}},
}


def reconciler(*args):
    command = [Path(sys.executable).with_name("reconciler"), *args]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def render(folder, submissions):
    """Writes a fleet, and gives the server's container of each submission."""
    (folder / "submissions").mkdir()
    (folder / "reconciler.yaml").write_text(yaml.safe_dump(SETTINGS))
    for id, fields in submissions.items():
        (folder / f"submissions/{id}.yaml").write_text(yaml.safe_dump(SUBMISSION | fields))
    return {
        each["metadata"]["annotations"]["reconciler/submission"]: each["spec"]["predictor"]["containers"][0]
        for each in yaml.safe_load_all(reconciler("-C", folder, "render"))
        if each["kind"] == "InferenceService"
    }


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    return render(tmp_path_factory.mktemp("fleet"), {ID: {"formatter": CHATML}})[ID]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed") / "model"
    reconciler("pack", SMOL, "--quantization", "none", "--to", folder)
    return folder


@pytest.fixture(scope="module")
def vllm(container, model, tmp_path_factory):
    with vllm_server(container, model, tmp_path_factory.mktemp("home")) as url:
        yield url


@pytest.fixture(scope="module")
def engine(container, model, tmp_path_factory):
    (folder, *flags), env = adapted(container, model, 0, tmp_path_factory.mktemp("home"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_MAX_STOP_STRINGS", env["VLLM_MAX_STOP_STRINGS"])
        with engine_process(folder, *flags) as running:
            yield running.url


@pytest.mark.parametrize("fields", [{"formatter": CHATML}, {}], ids=["formatter", "chat template"])
def test_the_rendered_server_passes_the_gate_with_five_stopping_words(vllm, container, fields, tmp_path):
    assert render(tmp_path, {ID: fields})[ID] == container
    submission = load_fleet(read_folder(tmp_path)).submissions[ID]
    verdict = run_stress(vllm, submission, progress=lambda line: None, cancel=threading.Event())
    stress = verdict.stress
    print(f"\nfailed: {stress.failed}, p50: {stress.percentiles.get('50')} s, p99: {stress.percentiles.get('99')} s")
    assert verdict.failure is None
    assert (stress.requests, stress.failed, stress.burst_requests, stress.burst_failed) == (5, 0, 2, 0)


def both(vllm, engine, path, fields):
    body = {"model": ID} | BASES[path] | fields
    return [httpx.post(url + path, json=body, timeout=120, trust_env=False) for url in (vllm, engine)]


def leaves(value, path=""):
    """Nested JSON as one flat mapping, for pytest.approx. vLLM has many more fields than we do, all of them null."""
    if isinstance(value, list):
        value = dict(enumerate(value)) | {"length": len(value)}
    if isinstance(value, dict):
        return {at: leaf for key, each in value.items() for at, leaf in leaves(each, f"{path}/{key}").items()}
    return {} if value is None else {path: value}


@pytest.mark.parametrize("name", ANSWERED)
def test_the_engine_answers_as_vllm_does(vllm, engine, name):
    assert_same_answer(*both(vllm, engine, *ANSWERED[name]))


def assert_same_answer(theirs, ours):
    assert (theirs.status_code, ours.status_code) == (200, 200), (theirs.text, ours.text)
    own = dict.fromkeys(["id", "created", "system_fingerprint"])
    assert leaves(ours.json() | own) == pytest.approx(leaves(theirs.json() | own), abs=1e-3)


@pytest.mark.parametrize("name", REFUSED)
def test_the_engine_refuses_as_vllm_does(vllm, engine, name):
    assert_same_refusal(*both(vllm, engine, *REFUSED[name]))


def assert_same_refusal(theirs, ours):
    assert theirs.is_client_error, theirs.text
    assert ours.status_code == theirs.status_code
    their_error, our_error = theirs.json()["error"], ours.json()["error"]
    assert our_error.keys() == their_error.keys()
    assert (our_error["code"], our_error["type"]) == (their_error["code"], their_error["type"]), their_error


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    """The URLs of vLLM and of the engine."""
    container = render(tmp_path_factory.mktemp("fleet"), {ID: {"task": "classify", "generation_params": LIMIT}})[ID]
    # vLLM's CPU attention has no kernel for smaller heads.
    model = make_tiny_classifier(tmp_path_factory.mktemp("judge"), hidden_size=256, initializer_range=0.1)
    home = tmp_path_factory.mktemp("home")
    (folder, *flags), _ = adapted(container, model, 0, home)
    with vllm_server(container, model, home) as url, engine_process(folder, *flags) as running:
        yield url, running.url


@pytest.mark.parametrize("name", CLASSIFIER_ANSWERED)
def test_the_engine_classifies_as_vllm_does(classifiers, name):
    assert_same_answer(*both(*classifiers, *CLASSIFIER_ANSWERED[name]))


@pytest.mark.parametrize("name", CLASSIFIER_REFUSED)
def test_the_engine_refuses_to_classify_as_vllm_does(classifiers, name):
    assert_same_refusal(*both(*classifiers, *CLASSIFIER_REFUSED[name]))


NAMES = {"reasoning-parser": ["qwen3"], "tool-call-parser": ["hermes"]}
REFUSED_ON_A_GPU = {("block-size", 8)}  # by validate, so nothing renders it
# A flag that is refused without another.
NEEDED = {"enable-auto-tool-choice": {"tool-call-parser": "hermes"}}


def allowed_args():
    """Sets of `serving.args` that between them hold every choice, and both bounds, of every allowed flag."""
    schema = json.loads((files("reconciler") / "schemas/submission.json").read_bytes())
    for name, rule in schema["properties"]["serving"]["properties"]["args"]["properties"].items():
        bounds = [rule[key] for key in ("minimum", "maximum") if key in rule]
        values = [True, False] if rule["type"] == "boolean" else rule.get("enum", bounds) or NAMES.get(name)
        assert values, name
        yield from ((name, value) for value in values if (name, value) not in REFUSED_ON_A_GPU)


@pytest.fixture(scope="module")
def parsed(container, model, tmp_path_factory):
    """What vLLM's parsers say, with VLLM_MAX_STOP_STRINGS unset. One process, since importing vLLM is slow."""
    folder = tmp_path_factory.mktemp("flags")
    small = {"generation_params": {"max_input_tokens": 16, "max_output_tokens": 1}}
    submissions = {
        f"flag_v{at}": small | {"serving": {"args": dict([arg]) | NEEDED.get(arg[0], {})}}
        for at, arg in enumerate(allowed_args(), 1)
    }
    containers = render(folder, submissions)
    commands = [containers[id]["args"] for id in submissions] + [[*container["args"], "--no-such-flag"]]
    _, env = adapted(container, model, 0, folder)
    del env["VLLM_MAX_STOP_STRINGS"]
    command = [BIN / "python", "-P", Path(__file__).with_name("parsing.py"), folder / "answer.json"]
    asked = json.dumps({"commands": commands, "stops": [STOPS[:4], STOPS]})
    done = subprocess.run(command, input=asked, env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "answer.json").read_text())


def test_vllm_reads_every_allowed_flag_as_it_was_meant(parsed):
    *accepted, unknown = parsed["flags"]
    meant = list(allowed_args())
    read = [(name, flags and flags[name.replace("-", "_")]) for (name, _), flags in zip(meant, accepted, strict=True)]
    assert read == meant
    assert unknown is None


def test_vllm_refuses_five_stopping_words_without_the_rendered_variable(parsed):
    four, five = parsed["refusals"]
    assert four is None
    assert "at most 4" in five
