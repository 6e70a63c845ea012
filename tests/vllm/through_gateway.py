"""The same requests, straight to the real vLLM and through the gateway. Only `make test-vllm` collects this file."""

import json
import shutil

import httpx
import pytest

from tests.gateway.site import Site
from tests.gateway.test_embeddings import MINILM
from tests.models import SMOL
from tests.vllm.contract import leaves, reconciler, render
from tests.vllm.server import vllm_server

ARGS = {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
CHAT = {"serving": {"args": ARGS}, "generation_params": {"max_input_tokens": 512, "max_output_tokens": 24}}
EMBED = {"model_repo": MINILM, "task": "embed", "generation_params": {"max_input_tokens": 256}}
# SmolLM2's format, with tools, a variable, and a refusal of system messages.
TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}{% for message in messages %}
{% if message.role == "system" %}{{ raise_exception("no system message") }}{% endif %}
<|im_start|>{{ message.role }}
{{ message.content or "" }}{{ message.tool_calls | tojson if message.tool_calls }}<|im_end|>
{% endfor %}<|im_start|>assistant
{{ opening }}"""
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Bern"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's weather.", "parameters": CITY}}]
CALL = {"id": "call-1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
ASKED = {"role": "user", "content": "What is the weather in Oslo?"}
CHATS = {
    "plain": {},
    "log-probabilities": {"logprobs": True, "top_logprobs": 3},
    "bias and penalty": {"logit_bias": {"504": -100}, "repetition_penalty": 1.4},
    "a template's variable": {"chat_template_kwargs": {"opening": "Well,"}},
    "a schema": {"response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}},
    "a choice": {"structured_outputs": {"choice": ["rain", "sun"]}},
    "tools": {"tools": TOOLS},
    "a named tool": {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}},
    "a tool's result": {
        "tools": TOOLS,
        "messages": [
            ASKED,
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "call-1", "content": "Rain."},
        ],
    },
}


def serve(tmp_path_factory, id, fields, change=lambda folder: None):
    folder = tmp_path_factory.mktemp(id)
    reconciler("pack", fields.get("model_repo", SMOL), "--quantization", "none", "--to", folder / "packed")
    change(shutil.copytree(folder / "packed", folder / "model"))
    container, site = render(tmp_path_factory.mktemp("fleet"), {id: fields})[id], Site(folder)
    with vllm_server(container, folder / "model", tmp_path_factory.mktemp("home")) as url:
        site.promote(id, url, folder / "model/tokenizer.json", **fields)
        with site.gateway() as front:
            yield url, front.url


@pytest.fixture(scope="class")
def chat(tmp_path_factory):
    yield from serve(
        tmp_path_factory, "chat", CHAT, lambda folder: (folder / "chat_template.jinja").write_text(TEMPLATE)
    )


@pytest.fixture(scope="class")
def vectors(tmp_path_factory):
    yield from serve(tmp_path_factory, "vectors", EMBED)


def post(url, path, body):
    response = httpx.post(url + path, json=body, timeout=300, trust_env=False)
    assert response.status_code == 200, response.text
    return response


def ask(url, **fields):
    return post(
        url, "/v1/chat/completions", {"model": "chat", "messages": [ASKED], "temperature": 0, "max_tokens": 24} | fields
    )


def comparable(value):
    """Without the ids, which are random, and without what is empty."""
    return {at: leaf for at, leaf in leaves(value).items() if not at.endswith("/id") and leaf not in ("", 0)}


def joined(stream):
    """What a stream's deltas add up to."""
    total = {"content": "", "arguments": "", "finish_reason": None, "tokens": []}
    for line in stream.text.splitlines():
        for choice in json.loads(line[5:])["choices"] if line.startswith("data: {") else ():
            total["content"] += choice["delta"].get("content") or ""
            total["arguments"] += "".join(
                call["function"].get("arguments") or "" for call in choice["delta"].get("tool_calls", ())
            )
            total["tokens"] += [each["token"] for each in (choice.get("logprobs") or {}).get("content", ())]
            total["finish_reason"] = choice.get("finish_reason")
    return total


class TestChat:
    @pytest.mark.parametrize("name", CHATS)
    def test_replies_agree(self, chat, name):
        direct, through = (
            {part: ask(url, **CHATS[name]).json()[part] for part in ("choices", "usage")} for url in chat
        )
        print(f"\n{name}: {through['choices'][0]['message']}")
        assert comparable(through) == pytest.approx(comparable(direct), abs=1e-3)

    @pytest.mark.parametrize("name", ["log-probabilities", "a schema", "a named tool"])
    def test_streams_agree(self, chat, name):
        direct, through = (joined(ask(url, stream=True, **CHATS[name])) for url in chat)
        assert through == direct

    def test_a_scored_prompt_agrees(self, chat):
        body = {
            "model": "chat",
            "prompt": [[504, 3575], [504]],
            "echo": True,
            "logprobs": 1,
            "max_tokens": 1,
            "temperature": 0,
        }
        direct, through = (post(url, "/v1/completions", body).json()["choices"] for url in chat)
        assert comparable(through) == pytest.approx(comparable(direct), abs=1e-3)

    def test_a_guided_field_gets_what_its_successor_gets(self, chat):
        direct, through = ask(chat[0], **CHATS["a choice"]), ask(chat[1], guided_choice=["rain", "sun"])
        assert through.json()["choices"][0]["message"]["content"] == direct.json()["choices"][0]["message"]["content"]

    def test_a_system_message_that_the_template_refuses_is_folded_in(self, chat):
        folded = ask(chat[0], messages=[ASKED | {"content": f"Be brief.\n\n{ASKED['content']}"}])
        reply = ask(chat[1], messages=[{"role": "system", "content": "Be brief."}, ASKED])
        assert comparable(reply.json()["choices"]) == comparable(folded.json()["choices"])


class TestEmbeddings:
    def test_vectors_agree_also_with_sentence_transformers(self, vectors):
        from sentence_transformers import SentenceTransformer

        texts = ["Will the boats get home?", "The lamp burns all night. " * 100]
        direct = post(vectors[0], "/v1/embeddings", {"model": "vectors", "input": texts, "truncate_prompt_tokens": 256})
        through = post(vectors[1], "/v1/embeddings", {"model": "vectors", "input": texts})
        assert comparable(through.json()["data"]) == pytest.approx(comparable(direct.json()["data"]), abs=1e-5)
        for each, expected in zip(through.json()["data"], SentenceTransformer(MINILM).encode(texts), strict=True):
            assert each["embedding"] == pytest.approx(expected.tolist(), abs=1e-3)
