import json
import shutil

import pytest

from tests.engine.running import complete, engine_app, texts

EOS, A, B = 2, 81, 82
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def client(tiny_model):
    with engine_app(tiny_model, "--max-model-len=64") as client:
        yield client


def ending(reply):
    choice = reply["choices"][0]
    return choice["text"], choice["finish_reason"], choice["stop_reason"], reply["usage"]["completion_tokens"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"logit_bias": {A: 100}}, ("aaaaaa", "length", None, 6)),
        ({"logit_bias": {A: 100}, "max_tokens": None}, ("a" * 16, "length", None, 16)),
        ({"logit_bias": {EOS: 100}}, ("", "stop", None, 1)),
        ({"logit_bias": {EOS: 100}, "ignore_eos": True}, ("", "length", None, 6)),
        ({"logit_bias": {EOS: 100, A: 50}, "min_tokens": 3}, ("aaa", "stop", None, 4)),
        ({"logit_bias": {A: 100}, "stop_token_ids": [A]}, ("", "stop", A, 1)),
        ({"logit_bias": {A: 100}, "stop": "aaa"}, ("", "stop", "aaa", 3)),
        ({"logit_bias": {A: 100}, "stop": "aaa", "include_stop_str_in_output": True}, ("aaa", "stop", "aaa", 3)),
        ({"logit_bias": {A: 100}, "stop": ["a"], "min_tokens": 2}, ("aa", "stop", "a", 3)),
        ({"logit_bias": {A: 100}, "stop": ["aab"]}, ("aaaaaa", "length", None, 6)),
        ({"logit_bias": {A: 100, B: 99}, "frequency_penalty": 2, "temperature": 0}, ("ababab", "length", None, 6)),
        ({"echo": True, "max_tokens": 0}, ("Once upon a time", "length", None, 1)),
        ({"prompt": [B] * 61, "logit_bias": {A: 100}}, ("aaa", "length", None, 3)),
    ],
)
def test_a_reply_ends_where_the_request_says(client, fields, expected):
    assert ending(complete(client, **fields)) == expected


def test_a_seed_repeats_its_candidates_and_they_differ(client):
    candidates = texts(client, n=3, seed=5, cache_salt="one")
    assert candidates == texts(client, n=3, seed=5, cache_salt="two")
    assert len(set(candidates)) == 3
    assert texts(client) != texts(client)


def test_prompts_are_text_or_tokens_alone_or_in_lists(client):
    first, second = texts(client, prompt="a", temperature=0) + texts(client, prompt=[B], temperature=0)
    assert texts(client, prompt=[[A], [B]], temperature=0) == [first, second]
    reply = complete(client, prompt=["a", "b"], n=2, top_k=1)
    assert [(each["index"], each["text"]) for each in reply["choices"]] == list(enumerate([first] * 2 + [second] * 2))
    assert reply["usage"] == {"prompt_tokens": 2, "completion_tokens": 24, "total_tokens": 26}


@pytest.mark.parametrize(("keep", "kept"), [(3, 3), (-1, 63)])
def test_a_prompt_is_truncated_from_the_left(client, keep, kept):
    reply = complete(client, prompt=[A] * 99 + [B], truncate_prompt_tokens=keep, echo=True, logit_bias={EOS: 100})
    assert (reply["choices"][0]["text"], reply["usage"]["prompt_tokens"]) == ("a" * (kept - 1) + "b", kept)


def test_logprobs_are_the_models_own_and_agree_with_prompt_logprobs(client):
    sampled = complete(client, prompt=[B], logit_bias={A: 100}, max_tokens=2, logprobs=2)["choices"][0]["logprobs"]
    assert (sampled["tokens"], sampled["text_offset"]) == (["a", "a"], [0, 1])
    assert [len(top) for top in sampled["top_logprobs"]] == [3, 3]

    first, *rest = complete(client, prompt=[B, A, A], prompt_logprobs=1)["choices"][0]["prompt_logprobs"]
    assert first is None
    assert [at[str(A)]["logprob"] for at in rest] == pytest.approx(sampled["token_logprobs"], abs=1e-4)
    assert [min(each["rank"] for each in at.values()) for at in rest] == [1, 1]


def test_a_stream_adds_up_to_the_whole_reply(client):
    body = {"prompt": "b", "logit_bias": {A: 100, B: 100}, "stop": "abb", "seed": 3, "n": 4, "max_tokens": 12}
    body |= {"echo": True, "logprobs": 1}
    whole = complete(client, **body)
    stream = client.post("/v1/completions", json=body | {"stream": True, "stream_options": {"include_usage": True}})
    *events, done = [event.removeprefix("data: ") for event in stream.text.strip().split("\n\n")]
    *chunks, last = map(json.loads, events)
    assert (done, last["choices"], last["usage"]) == ("[DONE]", [], whole["usage"])
    assert "abb" in [choice["stop_reason"] for choice in whole["choices"]]
    for choice in whole["choices"]:
        parts = [chunk["choices"][0] for chunk in chunks if chunk["choices"][0]["index"] == choice["index"]]
        assert "".join(part["text"] for part in parts) == choice["text"]
        assert [part["finish_reason"] for part in parts] == [None] * (len(parts) - 1) + [choice["finish_reason"]]
        assert [at for part in parts for at in part["logprobs"]["text_offset"]] == choice["logprobs"]["text_offset"]


def test_a_chat_reply_may_fill_the_context(client):
    reply = client.post("/v1/chat/completions", json={"messages": HELLO, "ignore_eos": True}).json()
    assert reply["usage"]["total_tokens"] == 64


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": 2, "temperature": 0}, "n must be 1"),
        ({"n": 0}, "$.n"),
        ({"stop": ""}, "$.stop"),
        ({"stop": ["a", ""]}, "$.stop"),
        ({"temperature": 2.1}, "temperature"),
        ({"temperature": "nan"}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"top_k": -2}, "top_k"),
        ({"min_p": 1.1}, "min_p"),
        ({"presence_penalty": 2.1}, "presence_penalty"),
        ({"frequency_penalty": -2.1}, "frequency_penalty"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 65}, "maximum context length is 64"),
        ({"max_tokens": 2, "min_tokens": 3}, "min_tokens"),
        ({"prompt_logprobs": 21}, "prompt_logprobs"),
        ({"prompt_logprobs": 1, "stream": True}, "prompt_logprobs"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        ({"logit_bias": {49152: 1}}, "vocabulary"),
        ({"stop_token_ids": [-1]}, "vocabulary"),
        ({"truncate_prompt_tokens": 65}, "truncate_prompt_tokens"),
        ({"cache_salt": ""}, "cache_salt"),
        ({"bad_words": ["a"]}, "does not support bad_words"),
    ],
)
@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions"])
def test_both_routes_refuse_what_vllm_refuses(client, path, fields, cause):
    response = client.post(path, json={"prompt": "a", "messages": HELLO} | fields)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["type"]) == (400, 400, "BadRequestError")
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"stop": list("abcde")}, "VLLM_MAX_STOP_STRINGS"),
        ({"logit_bias": {"word": 1}}, "logit_bias"),
        ({"n": []}, "$.n"),
    ],
)
@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions"])
def test_a_body_that_breaks_the_schema_gets_another_error_type(client, path, fields, cause):
    response = client.post(path, json={"prompt": "a", "messages": HELLO} | fields)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["type"]) == (400, 400, "Bad Request")
    assert cause in error["message"]


def test_null_messages_get_the_error_type_of_a_bad_value(client):
    response = client.post("/v1/chat/completions", json={"messages": None})
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["type"]) == (400, 400, "BadRequestError")
    assert "messages is null" in error["message"]


@pytest.mark.parametrize(
    "body",
    [
        *(json.dumps({"prompt": prompt}) for prompt in [None, "", [], [[]], [49152], ["a", 1], "\ud800", "a" * 10**5]),
        *["", "{", "[]", b'{"prompt": "\xff"}'],
    ],
    ids=lambda body: repr(body)[:30],
)
def test_a_body_without_a_usable_prompt_is_refused(client, body):
    assert client.post("/v1/completions", content=body).json()["error"]["code"] == 400


def test_more_stop_strings_are_allowed_by_the_environment(client, monkeypatch):
    monkeypatch.setenv("VLLM_MAX_STOP_STRINGS", "5")
    assert ending(complete(client, stop=list("edcba"), logit_bias={A: 100})) == ("", "stop", "a", 1)


def test_best_of_is_passed_over(client):
    assert len(texts(client, best_of=4)) == 1


def test_an_unknown_route_gets_an_error_of_the_same_shape(client):
    assert client.get("/v1/embeddings").json()["error"]["code"] == 404


def test_a_base_model_refuses_chat_and_gets_its_bos_token_unless_told_not_to(tiny_model, tmp_path):
    from tokenizers import Tokenizer, processors

    folder = shutil.copytree(tiny_model, tmp_path / "base")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    with engine_app(folder) as client:
        refusal = client.post("/v1/chat/completions", json={"messages": HELLO})
        assert (refusal.status_code, "no chat template" in refusal.text) == (400, True)
        assert complete(client, prompt="a")["usage"]["prompt_tokens"] == 2
        assert complete(client, prompt="a", add_special_tokens=False)["usage"]["prompt_tokens"] == 1
