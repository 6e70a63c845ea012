"""Structured output, tools and reasoning on the CPU engine, through the gateway and the `openai` client."""

import json
import re
from typing import Literal

import openai
import pydantic
import pytest

from reconciler.engine.parsers import Parser
from tests.engine.running import engine_process
from tests.gateway.site import Site

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Bern"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
ARGS = {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
pytestmark = pytest.mark.xdist_group("structured")


@pytest.fixture(scope="module")
def front(tiny_model, tmp_path_factory):
    """The model's weights are random, so only a grammar can make its replies conform."""
    site, flags = Site(tmp_path_factory.mktemp("site")), ("--enable-auto-tool-choice", "--tool-call-parser=hermes")
    with engine_process(tiny_model, "--served-model-name=a", *flags) as engine:
        site.promote("a", engine.url, serving={"args": ARGS})
        with site.gateway() as front:
            yield front


def test_parse_gives_an_instance_of_the_class(front):
    class Verdict(pydantic.BaseModel):
        colour: Literal["red", "green"]
        is_sure: bool

    reply = front.openai.chat.completions.parse(
        model="a", messages=[{"role": "user", "content": "?"}], response_format=Verdict, n=3
    )
    assert [(type(each.message.parsed), each.finish_reason) for each in reply.choices] == [(Verdict, "stop")] * 3


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"structured_outputs": {"regex": r"[0-9]{3}-[a-c]"}}, r"\d{3}-[a-c]"),
        ({"guided_choice": ["yes", "no (really)"]}, r"yes|no \(really\)"),
        ({"guided_json": json.dumps(CITY)}, r'\{"city": "(Oslo|Bern)"\}'),
        ({"guided_grammar": 'root ::= "SELECT " ("a" | "b")'}, "SELECT [ab]"),
        ({"response_format": {"type": "json_object"}, "max_tokens": 2}, r"(?s)\{.*"),
    ],
)
def test_a_streamed_reply_keeps_to_its_structure(front, fields, pattern):
    chunks = front.chat(stream=True, extra_body=fields)
    assert re.fullmatch(pattern, "".join(chunk.choices[0].delta.content or "" for chunk in chunks))


@pytest.mark.parametrize(
    "structure",
    [{"regex": "("}, {"json": {"type": "nothing"}}, {"regex": "a", "choice": ["a"]}, {"json": {"$ref": "other.json"}}],
)
def test_an_invalid_structure_gets_400(front, structure):
    with pytest.raises(openai.BadRequestError, match="structure of the output is invalid"):
        front.chat(extra_body={"structured_outputs": structure})


def test_a_named_tool_is_called_and_its_result_is_read(front):
    messages, choice = [{"role": "user", "content": "Weather?"}], {"type": "function", "function": {"name": "weather"}}
    with front.openai.chat.completions.stream(
        model="a", messages=messages, tools=[WEATHER], tool_choice=choice
    ) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls
    assert json.loads(call.function.arguments)["city"] in ("Oslo", "Bern")
    made = {"id": call.id, "type": "function", "function": {"name": "weather", "arguments": call.function.arguments}}
    messages += [
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": call.id, "content": "Rain."},
    ]
    assert (
        front.openai.chat.completions.create(model="a", messages=messages, tools=[WEATHER], max_tokens=3)
        .choices[0]
        .message.content
    )


@pytest.mark.parametrize(
    ("parser", "text", "expected"),
    [
        (Parser(True, False, "auto"), f"<think>Hm <b></think>So: {CALL}{CALL}", ("Hm <b>", "So: ", 2)),
        (Parser(True, True), "Hm</think>Yes", ("Hm", "Yes", 0)),
        (Parser(True), "<thin air", ("", "<thin air", 0)),
        (Parser(True), "<think>cut short </", ("cut short </", "", 0)),
        (Parser(tool_choice="auto"), CALL[:30], ("", CALL[:30], 0)),
        (Parser(tool_choice="required"), '[{"name": "weather", "arguments": {}}]', ("", "", 1)),
    ],
)
def test_a_reply_is_taken_apart_alike_whole_and_as_it_grows(parser, text, expected):
    whole = parser.parse(text, is_whole=True)
    assert (whole.reasoning, whole.content, len(whole.tool_calls)) == expected
    for length in range(len(text) + 1):
        part = parser.parse(text[:length], is_whole=False)
        assert (whole.reasoning.startswith(part.reasoning), whole.content.startswith(part.content)) == (True, True)
