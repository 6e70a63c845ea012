"""SmolLM2 and a real classifier, through the openai client and the commands."""

import json
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from huggingface_hub import hf_hub_download
from typer.testing import CliRunner

from reconciler.cli import app
from reconciler.engine.api.server import create_app
from reconciler.engine.flags import parse_flags
from reconciler.faults import CannotRun
from tests.engine.running import load
from tests.gateway.site import Site
from tests.models import SMOL, TOKENIZER_FILES

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PERSONA = {"bot_name": "Mara", "user_name": "Tom", "memory": "Mara is a film critic.", "prompt": "After a film."}
PROMPT = "Mara's Persona: Mara is a film critic.\n####\nAfter a film.\n<START>\nTom: How was it?\nMara:"
PARAMS = {"max_input_tokens": 64, "max_output_tokens": 8}
FILES = {
    "smol": {"formatter": {"truncate_by_message": False}, "generation_params": PARAMS},
    "best": {
        "formatter": {"truncate_by_message": False},
        "generation_params": PARAMS | {"best_of": 4},
        "reward_model": "judge",
        "reward_formatter": {"memory_template": "", "prompt_template": "", "user_template": ""},
    },
    "own": {"generation_params": PARAMS},
}
LONG = [{"role": ("user", "assistant")[n % 2], "content": f"This is line {n}."} for n in range(41)]


def downloaded(repo, *names):
    [folder] = {Path(hf_hub_download(repo, name)).parent for name in ("config.json", "model.safetensors", *names)}
    return folder


@contextmanager
def engine(folder, *flags):
    served = create_app(load(folder, *flags), parse_flags([str(folder), *flags]))
    server = uvicorn.Server(uvicorn.Config(served, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener.dup()],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("real"))
    smol, judge = downloaded(SMOL, *TOKENIZER_FILES), downloaded(SENTIMENT, "vocab.txt", "tokenizer_config.json")
    (site.fleet.parent / "models/acme").mkdir(parents=True)
    (site.fleet.parent / "models/acme/tiny").symlink_to(smol)
    site.commit(
        {"reconciler.yaml": "name: test\nmodels: {folders: [../models]}\n"}
        | {f"submissions/{id}.yaml": json.dumps({"model_repo": "acme/tiny"} | FILES[id]) for id in ("smol", "own")}
    )
    with (
        engine(smol, "--served-model-name", *FILES) as url,
        engine(judge, "--served-model-name", "judge", "--runner=pooling") as judge_url,
    ):
        for id, fields in FILES.items():
            site.promote(id, url, smol / "tokenizer.json", **fields)
        site.promote("judge", judge_url, task="classify")
        with site.gateway() as front:
            yield site, front, url, judge_url


def direct(url, path, **body):
    return httpx.post(url + path, json=body, trust_env=False, timeout=120).raise_for_status().json()


def command(site, *arguments, **options):
    fleet = ["-C", str(site.fleet), "--state-dir", str(site.home.path)]
    return CliRunner().invoke(app, [*fleet, *map(str, arguments)], catch_exceptions=False, **options).stdout


def test_a_formatted_reply_is_streamed(served):
    _, front, url, _ = served
    options = {"stream": True, "stream_options": {"include_usage": True}, "temperature": 0, "extra_body": PERSONA}
    *chunks, last = front.chat("smol", "How was it?", **options)
    expected = direct(url, "/v1/completions", prompt=PROMPT, temperature=0, max_tokens=8, stop=["\n"])
    assert len(chunks) > 2
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected["choices"][0]["text"]
    assert (chunks[0].choices[0].delta.role, bool(chunks[-1].choices[0].finish_reason)) == ("assistant", True)
    assert last.usage.prompt_tokens == expected["usage"]["prompt_tokens"]


def test_best_of_four_returns_the_candidate_that_the_classifier_scores_highest(served):
    _, front, url, judge_url = served
    for seed in range(3, 20):
        fields = {"n": 4, "top_k": 40, "max_tokens": 8, "stop": ["\n"], "seed": seed, "logprobs": 0}
        choices = direct(url, "/v1/completions", prompt=PROMPT, **fields)["choices"]
        texts = [f"Mara: {choice['text'].strip()}\n" for choice in choices]
        scores = [
            each["probs"][-1] for each in direct(judge_url, "/classify", input=texts, use_activation=False)["data"]
        ]
        likelihoods = [sum(row := choice["logprobs"]["token_logprobs"]) / len(row) for choice in choices]
        if (best := scores.index(max(scores))) not in (0, likelihoods.index(max(likelihoods))):
            break
    else:
        pytest.fail("no seed tells the classifier's choice from the first and the likeliest")
    reply = front.chat("best", "How was it?", seed=seed, extra_body=PERSONA)
    assert reply.choices[0].message.content == choices[best]["text"]
    assert front.metric("reward_failures_total") == 0


def test_a_classifier_answers_for_a_text_longer_than_its_window(served):
    reply = served[1].http.post("/classify", json={"model": "judge", "input": "A wonderful film. " * 300}).json()
    assert reply["data"][0]["label"] == "POSITIVE"


@pytest.mark.parametrize("id", ["smol", "own"])
def test_prompt_prints_what_the_gateway_sends_of_a_long_conversation(served, tmp_path, id):
    site, front, url, _ = served
    (tmp_path / "chat.json").write_text(json.dumps(PERSONA | {"messages": LONG}))
    prompt = command(site, "prompt", id, "--conversation", tmp_path / "chat.json")
    reply = front.openai.chat.completions.create(model=id, messages=LONG, max_tokens=1, extra_body=PERSONA)
    assert 40 < reply.usage.prompt_tokens == direct(url, "/tokenize", prompt=prompt)["count"] <= 64
    assert ("film critic" if id == "smol" else "You are Mara. The user is Tom.\n\nMara is a") in prompt
    assert "line 40." in prompt


def test_chat_replies_to_each_line_and_names_an_unknown_model(served):
    site, front, _, _ = served
    assert len(command(site, "chat", "smol", input="Hello\nGoodbye\n").splitlines()) == 2
    with pytest.raises(CannotRun, match='"nope" does not exist'):
        command(site, "chat", "nope", "--url", f"{front.url}/v1")
