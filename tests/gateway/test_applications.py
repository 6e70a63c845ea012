"""What applications send through the `openai` client, against a server that says what the test has scripted."""

import json

import openai
import pydantic
import pytest

from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
PARSERS = {"serving": {"args": {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}}}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALL = {"id": "call-1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
SMALL = {"max_input_tokens": 60}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("applications"))
    with Scripted() as server:
        site.promote("agent", server.url, **PARSERS)
        site.promote("terse", server.url, **PARSERS, generation_params={"stopping_words": ["\n"]})
        site.promote("small", server.url, **PARSERS, generation_params=SMALL)
        site.promote(
            "plain", server.url, generation_params={"chat_template_kwargs": {"enable_thinking": False, "a": 1}}
        )
        site.promote("formatted", server.url, **FORMATTED, generation_params=SMALL | {"repetition_penalty": 1.1})
        site.promote("exact", server.url, generation_params=SMALL | {"overflow": "refuse"})
        site.promote("exact-formatted", server.url, **FORMATTED, generation_params=SMALL | {"overflow": "refuse"})
        for id in ("no-system", "alternating", "strict"):
            site.promote(id, server.url)
        site.promote("vectors", server.url, task="embed", generation_params=SMALL)
        with site.gateway() as front:
            yield front, server


@pytest.fixture
def front(shared):
    return shared[0]


@pytest.fixture
def server(shared):
    shared[1].script, shared[1].refuses = [], lambda roles: False
    return shared[1]


def said(*roles):
    return [{"role": role, "content": f"{role} {at}"} for at, role in enumerate(roles)]


def post(front, model, messages=None, **fields):
    return front.http.post(
        "/v1/chat/completions", json={"model": model, "messages": messages or said("user"), **fields}
    )


def test_a_tool_loop(front, server):
    server.script = [[{"message": {"content": None, "tool_calls": [CALL]}, "finish_reason": "tool_calls"}]]
    messages = said("user")
    [choice] = front.openai.chat.completions.create(model="agent", messages=messages, tools=[WEATHER]).choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert choice.message.tool_calls[0].model_dump() == CALL

    messages += [choice.message, {"role": "tool", "tool_call_id": "call-1", "content": "Rain."}]
    front.openai.chat.completions.create(model="agent", messages=messages, tools=[WEATHER], parallel_tool_calls=False)
    sent = server.asked[-1]
    assert sent["messages"][1:] == [{"role": "assistant", "content": None, "tool_calls": [CALL]}, messages[2]]
    assert (sent["tools"], sent["parallel_tool_calls"], server.counted[-1]["tools"]) == ([WEATHER], False, [WEATHER])


def test_a_streamed_call_with_reasoning(front, server):
    opening = CALL | {"index": 0, "function": {"name": "weather", "arguments": '{"city": '}}
    deltas = [{"reasoning": "Hm"}, {"reasoning_content": "m."}, {"tool_calls": [opening]}]
    deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": '"Oslo"}'}}]})
    server.script = [[*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "tool_calls"}]]
    with front.openai.chat.completions.stream(model="agent", messages=said("user"), tools=[WEATHER]) as stream:
        [choice] = stream.get_final_completion().choices
    assert (choice.message.reasoning, choice.finish_reason) == ("Hmm.", "tool_calls")
    assert choice.message.tool_calls[0].function.arguments == CALL["function"]["arguments"]


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        ("plain", {"tools": [WEATHER]}, "tool-call-parser, such as hermes, in its serving.args"),
        ("formatted", {"tools": [WEATHER]}, "Remove its formatter"),
        ("formatted", {"messages": [{"role": "tool", "content": "Rain."}]}, "Remove its formatter"),
        ("formatted", {"chat_template_kwargs": {"enable_thinking": False}}, "no chat template to act on"),
        ("agent", {"tool_choice": "required"}, "tools lists none"),
        ("agent", {"chat_template": "{{ 1 }}"}, "does not support chat_template"),
        ("agent", {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "may not set chat_template"),
        ("agent", {"functions": [WEATHER["function"]]}, "Use tools"),
        ("agent", {"use_beam_search": True}, "does not support use_beam_search"),
        ("vectors", {}, "Use /v1/embeddings"),
    ],
)
def test_what_cannot_be_applied_is_refused_with_the_way_out(front, model, fields, words):
    response = post(front, model, **fields)
    assert (response.status_code, words in response.json()["error"]["message"]) == (400, True), response.text


@pytest.mark.parametrize("model", ["plain", "formatted"])
def test_parse_gives_the_model_class(front, server, model):
    class City(pydantic.BaseModel):
        name: str

    text = '{\n"name": "Oslo"}'
    server.script = [[{"text": text} if model == "formatted" else {"message": {"content": text}}]]
    reply = front.openai.chat.completions.parse(model=model, messages=said("user"), response_format=City)
    assert reply.choices[0].message.parsed == City(name="Oslo")
    assert server.asked[-1]["response_format"]["json_schema"]["schema"]["required"] == ["name"]
    assert "stop" not in server.asked[-1]


def test_fields_are_passed_on_translated_or_named_as_ignored(front, server):
    passed = {"logit_bias": {"7": 5}, "repetition_penalty": 1.3, "min_tokens": 2, "reasoning_effort": "low"}
    passed |= {"skip_special_tokens": False, "logprobs": True, "top_logprobs": 2}
    others = {"guided_choice": ["a"], "chat_template_kwargs": {"a": 2}, "memroy": "x", "echo": False, "tools": []}
    response = post(front, "plain", **passed, **others)
    sent = server.asked[-1]
    assert (response.headers["X-Ignored-Fields"], sent | passed) == ("memroy", sent)
    assert sent["structured_outputs"] == {"choice": ["a"]}
    assert (
        sent["chat_template_kwargs"] == server.counted[-1]["chat_template_kwargs"] == {"enable_thinking": False, "a": 2}
    )
    assert sent.keys().isdisjoint({"guided_choice", "memroy", "echo", "tools"})


def test_a_plain_request_is_sent_as_the_first_release_sent_it(front, server):
    messages = [*said("system", "assistant", "user", "user"), {"role": "developer", "content": "More."}]
    post(front, "agent", messages, memory="Kind.", prompt="A storm.", seed=3, user="u", tool_choice="auto")
    sampling = {"temperature": 1, "top_p": 1, "top_k": 40, "min_p": 0, "presence_penalty": 0, "frequency_penalty": 0}
    opening = [
        {"role": "system", "content": "system 0\nMore."},
        {"role": "assistant", "content": "Kind.\n\nA storm.\n\nassistant 1"},
    ]
    assert server.asked[-1] == sampling | {
        "n": 1,
        "max_tokens": 64,
        "seed": 3,
        "model": "agent",
        "messages": opening + messages[2:4],
    }


def test_names_reach_a_chat_template(front, server):
    post(front, "plain", bot_name="Mara", user_name="Tom")
    assert server.asked[-1]["messages"] == [{"role": "user", "content": "You are Mara. The user is Tom.\n\nuser 0"}]


def test_a_formatters_log_probabilities_come_in_the_shape_of_a_chat(front, server):
    logprobs = {"tokens": ["é"], "token_logprobs": [-3.0], "top_logprobs": [{"é": -3.0, "a": -0.5}], "text_offset": [0]}
    server.script = [[{"text": "é", "logprobs": logprobs}]]
    [token] = front.chat("formatted", logprobs=True, top_logprobs=1).choices[0].logprobs.content
    assert (token.token, token.logprob, token.bytes, [top.token for top in token.top_logprobs]) == (
        "é",
        -3,
        [195, 169],
        ["a"],
    )
    assert (server.asked[-1]["logprobs"], server.asked[-1]["repetition_penalty"]) == (1, 1.1)


def test_several_prompts_of_token_ids_are_scored_as_an_evaluation_harness_asks(front, server):
    reply = front.openai.completions.create(
        model="small", prompt=[[1, 2], list(range(70))], echo=True, logprobs=1, max_tokens=0
    )
    assert ([choice.index for choice in reply.choices], reply.usage.prompt_tokens) == ([0, 1], 10)
    assert sorted(each["prompt"] for each in server.asked[-2:]) == [[1, 2], list(range(10, 70))]
    assert (server.asked[-1]["echo"], server.asked[-1]["max_tokens"]) == (True, 0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("model", ["small", "formatted"])
def test_a_cut_is_reported(front, server, model, stream):
    response = post(front, model, [{"role": "user", "content": "word " * 20_000}], stream=stream)
    assert 19_940 <= int(response.headers["X-Truncated-Tokens"]) <= 19_950
    assert "X-Truncated-Tokens" not in post(front, model, stream=stream).headers


@pytest.mark.parametrize("model", ["exact", "exact-formatted"])
def test_overflow_refuse_cuts_nothing(front, server, model):
    error = post(front, model, [{"role": "user", "content": "word " * 100}]).json()["error"]
    assert (error["code"], f'"{model}" takes 60' in error["message"]) == ("context_length_exceeded", True)
    # More than half of the window, which a formatter would otherwise cut.
    assert "X-Truncated-Tokens" not in post(front, model, memory="word " * 40).headers
    assert json.dumps(server.asked[-1]).count("word") == 40


@pytest.mark.parametrize("result_words", [1, 5, 9, 14, 200])
def test_no_cut_parts_a_call_from_its_result_or_drops_the_question(front, server, result_words):
    messages = said("user", "assistant", "user")
    for number in range(5):
        messages.append({"role": "assistant", "content": None, "tool_calls": [CALL | {"id": str(number)}]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": "word " * result_words})
    assert int(post(front, "small", messages).headers["X-Truncated-Tokens"]) > 0
    question, *rest = server.asked[-1]["messages"]
    assert (question, rest[-1]["tool_call_id"]) == (messages[2], "4")
    assert [call["tool_calls"][0]["id"] for call in rest[::2]] == [result["tool_call_id"] for result in rest[1::2]]


def out_of_turn(roles):
    spoken = [role for role in roles if role != "system"]
    return spoken != (["user", "assistant"] * len(spoken))[: len(spoken)]


@pytest.mark.parametrize(
    ("model", "roles", "expected"),
    [
        ("strict", ("system", "user"), ["system 0\n\nuser 1"]),
        ("strict", ("assistant", "user"), ["", "assistant 0", "user 1"]),
        ("strict", ("user", "user"), ["user 0\n\nuser 1"]),
        ("strict", ("system", "assistant", "assistant", "user"), ["system 0", "assistant 1\n\nassistant 2", "user 3"]),
        ("alternating", ("system", "user", "user"), ["system 0", "user 1\n\nuser 2"]),
    ],
)
def test_a_conversation_that_the_template_refuses_is_reshaped(front, server, model, roles, expected):
    server.refuses = lambda roles: out_of_turn(roles) or (model == "strict" and "system" in roles)
    assert post(front, model, said(*roles)).is_success
    assert [turn["content"] for turn in server.asked[-1]["messages"]] == expected


def test_one_refused_conversation_changes_nothing_for_the_next(front, server):
    server.refuses = lambda roles: "user" not in roles
    assert post(front, "plain", said("system")).is_success
    post(front, "plain", said("system", "user"))
    assert server.asked[-1]["messages"] == said("system", "user")


@pytest.mark.parametrize("long", [0, 2, 3])
def test_whichever_text_of_a_tool_loop_is_too_long_is_cut(front, server, long):
    results = [{"role": "tool", "tool_call_id": "call-1", "content": "Rain."} for _ in range(2)]
    messages = [*said("user"), {"role": "assistant", "content": None, "tool_calls": [CALL]}, *results]
    messages[long]["content"] = "word " * 200
    assert int(post(front, "small", messages, tools=[WEATHER]).headers["X-Truncated-Tokens"]) > 100
    assert [sent == given for sent, given in zip(server.asked[-1]["messages"], messages, strict=True)] == [
        at != long for at in range(4)
    ]


@pytest.mark.parametrize(("choice", "stops"), [("required", False), ("auto", False), ("none", True)])
def test_no_stopping_word_cuts_a_call_short(front, server, choice, stops):
    post(front, "terse", tools=[WEATHER], tool_choice=choice)
    assert bool(server.asked[-1].get("stop")) == stops


def test_a_cut_to_the_whole_window_can_be_asked_for(front):
    reply = post(front, "exact", [{"role": "user", "content": "word " * 200}], truncate_prompt_tokens=-1)
    assert int(reply.headers["X-Truncated-Tokens"]) > 100


def test_a_call_in_the_older_form_is_not_taken_for_an_empty_message(front):
    old = {"role": "assistant", "content": None, "function_call": CALL["function"]}
    assert "use tool_calls" in post(front, "agent", [*said("user"), old]).json()["error"]["message"]


def test_a_template_that_refuses_every_shape_is_quoted(front, server):
    server.refuses = lambda roles: True
    assert "roles must alternate" in post(front, "no-system", said("system", "user")).json()["error"]["message"]


def test_embeddings_report_what_the_server_will_cut(front, server):
    raw = front.openai.embeddings.with_raw_response.create(model="vectors", input=["a", "word " * 100])
    assert ([each.embedding for each in raw.parse().data], raw.headers["X-Truncated-Tokens"]) == (
        [[0.5, 0], [0.5, 1]],
        "40",
    )
    assert (server.asked[-1]["truncate_prompt_tokens"], server.asked[-1]["encoding_format"]) == (60, "base64")
    with pytest.raises(openai.BadRequestError, match="writes text"):
        front.openai.embeddings.create(model="agent", input="a")
