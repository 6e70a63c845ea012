import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.torch import load_file, save_file
from starlette.responses import Response

from reconciler.faults import Terminal
from reconciler.packing.job import pack
from tests.adapters import make_adapter
from tests.engine.adapters import PROMPT, TOKENS, deliver, reply_of_peft, resolve_from
from tests.engine.running import complete, engine_app, texts
from tests.models import make_tiny_llama

KINDS = {
    "plain": {},
    "attention": {"rank": 4, "target_modules": ["q_proj", "v_proj", "o_proj"], "use_rslora": True},
    "patterns": {"rank_pattern": {"down_proj": 16}, "alpha_pattern": {"up_proj": 3}, "lora_dropout": 0.5},
}


@pytest.fixture(scope="module")
def made(tiny_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapters")
    for seed, (name, config) in enumerate(KINDS.items()):
        make_adapter(tiny_model, root / name, base_repo=str(tiny_model), seed=seed, **config)
    return root


@pytest.fixture(scope="module")
def expected(tiny_model, made):
    replies = {name: reply_of_peft(tiny_model, made / name) for name in KINDS} | {"tiny": reply_of_peft(tiny_model)}
    assert len(set(replies.values())) == len(replies)
    return replies


@pytest.fixture(scope="module")
def folder(made, tmp_path_factory):
    return shutil.copytree(made, tmp_path_factory.mktemp("served") / "adapters")


@pytest.fixture(scope="module")
def client(tiny_model, folder):
    with pytest.MonkeyPatch.context() as patch:
        resolve_from(patch, folder)
        app = engine_app(tiny_model, "--enable-lora", "--max-loras=2")
    with app:
        yield app


def greedy(client, model):
    return texts(client, model=model, prompt=PROMPT, max_tokens=TOKENS, temperature=0)[0]


def status(client, model):
    return client.post("/v1/completions", json={"model": model, "prompt": PROMPT, "max_tokens": 1}).status_code


def rewrite(adapter, change):
    path = adapter / "adapter_model.safetensors"
    save_file(change({name: each.clone() for name, each in load_file(path).items()}), path)


def test_requests_at_once_get_the_greedy_replies_of_peft_alone(client, expected):
    models = [*expected] * 4
    with ThreadPoolExecutor(len(models)) as threads:
        assert list(threads.map(lambda model: greedy(client, model), models)) == [expected[each] for each in models]


def test_an_adapter_is_unknown_until_it_is_delivered_and_then_listed(client, made, folder, tiny_model):
    assert status(client, "late") == 404
    deliver(made / "plain", folder / "late", tiny_model)
    assert complete(client, model="late")["model"] == "late"
    cards = {card["id"]: card for card in client.get("/v1/models").json()["data"]}
    assert (cards["late"]["parent"], cards["late"]["root"]) == ("tiny", str(folder / "late"))


def test_an_adapter_has_the_bases_tokens_and_its_own_prompt_logprobs(client):
    tokens = [client.post("/tokenize", json={"model": each, "prompt": PROMPT}).json() for each in ("tiny", "plain")]
    assert tokens[0] == tokens[1]
    scores = [
        complete(client, model=each, prompt_logprobs=0)["choices"][0]["prompt_logprobs"]
        for each in ("tiny", "plain", "tiny")
    ]
    assert scores[0] == scores[2] != scores[1]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"base_model_name_or_path": "acme/tiny"}, 404),
        ({"peft_type": "IA3"}, 404),
        ({"use_dora": True}, 400),
        ({"bias": "all"}, 400),
        ({"init_lora_weights": "pissa"}, 400),
        ({"modules_to_save": ["lm_head"]}, 400),
        ({"rank_pattern": {"q_proj": 32}}, 400),
    ],
)
def test_the_resolver_refuses_as_vllm_does(client, made, folder, tiny_model, tmp_path, fields, code):
    deliver(made / "plain", folder / tmp_path.name, tiny_model, **fields)
    assert status(client, tmp_path.name) == code


@pytest.mark.parametrize("name", ["../adapters/plain", "x" * 5000, "a\0b"], ids=["path", "long", "null"])
def test_a_name_that_is_no_folders_is_unknown(client, name):
    assert status(client, name) == 404


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: {name: each[:-1] if "down_proj" in name else each for name, each in tensors.items()},
        lambda tensors: {name: each for name, each in tensors.items() if "up_proj.lora_B" not in name},
        lambda tensors: {name.replace("q_proj", "query"): each for name, each in tensors.items()},
    ],
    ids=["shape", "missing", "unknown module"],
)
def test_weights_that_do_not_load_disturb_nothing(client, made, folder, tiny_model, expected, tmp_path, change):
    assert greedy(client, "plain") == expected["plain"]
    rewrite(deliver(made / "plain", folder / tmp_path.name, tiny_model), change)
    assert status(client, tmp_path.name) == 400
    assert {model: greedy(client, model) for model in expected} == expected


def test_an_adapter_that_matches_no_module_serves_the_base_as_on_vllm(client, made, folder, tiny_model, expected):
    adapter = deliver(made / "plain", folder / "astray", tiny_model)
    rewrite(adapter, lambda tensors: {name.replace(".layers.", ".blocks."): each for name, each in tensors.items()})
    assert greedy(client, "astray") == expected["tiny"]


def test_the_least_recently_used_adapter_is_dropped(client, made, folder, tiny_model):
    for name in ("kept", "dropped", "new"):
        deliver(made / "plain", folder / name, tiny_model)
    assert [status(client, name) for name in ("kept", "dropped", "kept", "new")] == [200] * 4
    for name in ("kept", "dropped", "new"):
        shutil.rmtree(folder / name)
    assert [status(client, name) for name in ("dropped", "kept", "new")] == [500, 200, 200]


def test_the_routes_load_replace_and_unload(client, made, expected):
    def send(route, name="mine", **fields):
        return client.post(f"/v1/{route}_lora_adapter", json={"lora_name": name} | fields).status_code

    plain, other = str(made / "plain"), str(made / "attention")
    assert (send("load", lora_path=plain), greedy(client, "mine")) == (200, expected["plain"])
    assert (send("load", lora_path=other), send("load", "tiny", lora_path=other), send("load")) == (400, 400, 400)
    assert (send("load", lora_path=other, load_inplace=True), greedy(client, "mine")) == (200, expected["attention"])
    assert send("load", "absent", lora_path=str(made / "absent")) == 404
    assert (send("unload"), send("unload"), status(client, "mine")) == (200, 404, 404)


def test_without_the_switch_nothing_is_resolved_or_loaded(tiny_model, made, monkeypatch):
    monkeypatch.setenv("VLLM_LORA_RESOLVER_CACHE_DIR", str(made))
    client = engine_app(tiny_model, "--enable-lora")
    assert (status(client, "plain"), client.post("/v1/load_lora_adapter", json={}).status_code) == (404, 404)


def test_with_validation_off_any_name_is_the_base_and_nothing_is_resolved(tiny_model, made, expected, monkeypatch):
    resolve_from(monkeypatch, made)
    monkeypatch.setenv("VLLM_SKIP_MODEL_NAME_VALIDATION", "1")
    assert greedy(engine_app(tiny_model, "--enable-lora"), "plain") == expected["tiny"]


def test_the_resolvers_folder_must_exist_at_the_start(tiny_model, tmp_path, monkeypatch):
    resolve_from(monkeypatch, tmp_path / "absent")
    with pytest.raises(Terminal, match="VLLM_LORA_RESOLVER_CACHE_DIR"):
        engine_app(tiny_model)


async def teapot(request, call_next):
    return Response(status_code=418) if request.url.path == "/v1/models" else await call_next(request)


def test_middleware_is_a_class_or_a_function(tiny_model):
    client = engine_app(
        tiny_model, f"--middleware={__name__}.teapot", "--middleware=starlette.middleware.gzip.GZipMiddleware"
    )
    assert client.get("/v1/models").status_code == 418
    assert client.post("/tokenize", json={"prompt": PROMPT * 99}).headers["Content-Encoding"] == "gzip"
    with pytest.raises(Terminal, match=r"--middleware no\.such"):
        engine_app(tiny_model, "--middleware=no.such")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A base whose layers int4's groups divide, with an adapter."""
    root = tmp_path_factory.mktemp("wide")
    base = make_tiny_llama(root / "base", hidden_size=128, intermediate_size=128, tie_word_embeddings=True)
    return base, make_adapter(base, root / "adapter", base_repo="acme/wide")


def logprobs(client, model):
    scores = complete(client, model=model, prompt=list(range(500, 540)), prompt_logprobs=0)["choices"][0]
    return [score["logprob"] for position in scores["prompt_logprobs"][1:] for score in position.values()]


@pytest.mark.parametrize("quantization", ["fp8", "int8", "int4"])
def test_an_adapter_has_its_effect_over_a_quantized_base(wide, tmp_path, monkeypatch, quantization):
    (base, adapter), packed, scores = wide, tmp_path / "packed", {}
    pack(str(base), quantization, str(packed), progress=lambda line: None)
    resolve_from(monkeypatch, tmp_path)
    for served in (base, packed):
        deliver(adapter, tmp_path / f"on-{served.name}", served)
        client = engine_app(served, "--enable-lora")
        scores[served] = [logprobs(client, model) for model in ("tiny", f"on-{served.name}")]

    def distance(ours, theirs):
        return sum(abs(a - b) for a, b in zip(ours, theirs, strict=True))

    assert 0 < distance(scores[packed][1], scores[base][1]) < distance(*scores[base]) / 3
