import asyncio
import json
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.prompts import Conversation, Message, render
from reconciler.prompts.body import Chat, ChatMessage
from reconciler.prompts.chat_template import read_chat_template
from reconciler.prompts.tokenizer import Tokenizer
from reconciler.prompts.truncation import DoesNotFit, fit_chat, fit_prompt, fit_text
from reconciler.spec.defaults import build_submission
from tests.models import smol_file

PLAIN = build_submission("a", {"model_repo": "a/b", "formatter": {"truncate_by_message": False}}).formatter
WHOLE = replace(PLAIN, truncate_by_message=True)
LONG = Conversation(
    "Mara", "Tom", "Kind.", "A storm.", tuple(Message(("user", "assistant")[n % 2], f"Line {n}.") for n in range(201))
)
AWKWARD = ["word ", "\n", " ", "{message}", "{{ 7*7 }}", "<|im_end|>", "\u6f22\u5b57", "\U0001f469\u200d\U0001f680"]
pieces = st.sampled_from(AWKWARD) | st.text(max_size=8)
texts = st.builds(lambda parts, times: "".join(parts) * times, st.lists(pieces, max_size=6), st.integers(1, 20))
names = st.text(max_size=6)
messages = st.lists(st.builds(Message, st.sampled_from(["user", "assistant"]), texts), max_size=8).map(tuple)
conversations = st.builds(Conversation, names, names, texts, texts, messages)
formatters = st.builds(
    lambda **fields: replace(PLAIN, **fields),
    memory_template=st.sampled_from([PLAIN.memory_template, "", "{memory}{memory}", "Long words. " * 30]),
    user_template=st.sampled_from([PLAIN.user_template, "", "<|im_start|>user\n{message}<|im_end|>\n"]),
    response_template=st.sampled_from(["{bot_name}:", "", "<|im_start|>assistant\n{bot_name}:"]),
    truncate_by_message=st.booleans(),
)


def as_chat(conversation, system):
    messages = [
        ChatMessage("system", system),
        *(ChatMessage(each.role, each.content) for each in conversation.messages),
    ]
    return Chat(messages=messages, memory=conversation.memory, prompt=conversation.prompt)


@cache
def tokenizer():
    return Tokenizer(smol_file("tokenizer.json").read_bytes())


def size(text):
    return tokenizer().size(text, add_special_tokens=True)


async def count(text):
    return size(text)


@cache
def template():
    found = read_chat_template(["tokenizer_config.json"], lambda name: smol_file(name).read_bytes())
    return cache(lambda turns: found.render(json.loads(turns)))


async def count_chat(turns):
    return size(template()(json.dumps(turns)))


def fitted(conversation, formatter, limit):
    return asyncio.run(fit_prompt(conversation, formatter, limit, count))


@settings(max_examples=300)
@given(conversations, formatters, st.integers(1, 400))
def test_a_prompt_never_exceeds_the_window_and_always_ends_with_the_response_template(conversation, formatter, limit):
    response = formatter.response_template.replace("{bot_name}", conversation.bot_name)
    try:
        prompt = fitted(conversation, formatter, limit)
    except DoesNotFit:
        prompt = None
    if prompt is None:
        assert size(response) > limit
    else:
        assert size(prompt) <= limit
        assert prompt.endswith(response)


@settings(max_examples=40)
@given(conversations, texts, st.integers(48, 300))
def test_a_chat_never_exceeds_the_window(conversation, system, limit):
    assert asyncio.run(count_chat(asyncio.run(fit_chat(as_chat(conversation, system), limit, count_chat)))) <= limit


@given(texts, st.integers(1, 200))
def test_a_raw_prompt_keeps_its_end(text, limit):
    kept = asyncio.run(fit_text(text, limit, count))
    assert text.endswith(kept)
    assert size(kept) <= limit


@pytest.mark.parametrize("formatter", [PLAIN, WHOLE])
def test_a_prompt_that_just_fits_is_untouched(formatter):
    whole = render(LONG, formatter)
    assert fitted(LONG, formatter, size(whole)) == whole


def test_history_is_cut_from_the_left_and_fills_the_window():
    head, _, rest = (prompt := fitted(LONG, PLAIN, 300)).partition("####\n")
    assert head == "Mara's Persona: Kind.\n"
    assert render(LONG, PLAIN).endswith(rest)
    assert 297 <= size(prompt) <= 300


def test_by_message_only_whole_messages_go_and_no_more_than_must():
    prompt = fitted(LONG, WHOLE, 90)
    kept = prompt.count("Line")
    with_last = [render(replace(LONG, messages=LONG.messages[-n:]), WHOLE) for n in (kept, kept + 1)]
    same, longer = (text.replace("A storm.\n<START>\n", "") for text in with_last)
    assert prompt == same
    assert size(longer) > 90


def test_a_newest_message_that_is_too_long_is_cut_and_not_dropped():
    chat = replace(LONG, messages=(Message("user", "la " * 500 + "end"),))
    assert fitted(chat, WHOLE, 50).endswith("la la end\nMara:")


def test_memory_keeps_its_start_and_half_the_window():
    memory, mark, _ = fitted(replace(LONG, memory="First. " + "More. " * 500), PLAIN, 80).partition("####\n")
    assert memory.startswith("Mara's Persona: First. More.")
    assert 38 <= size(memory + mark) <= 40


def test_a_cut_chat_keeps_the_system_message_and_the_persona_and_starts_with_a_user():
    system, first, *rest = asyncio.run(fit_chat(as_chat(LONG, "Be brief."), 100, count_chat))
    assert system == {"role": "system", "content": "Be brief."}
    assert first == {"role": "user", "content": f"Kind.\n\nA storm.\n\nLine {200 - len(rest)}."}
    assert [turn["content"] for turn in rest] == [message.content for message in LONG.messages[-len(rest) :]]


def test_a_huge_conversation_is_never_counted_whole():
    counted = []

    async def counting(text):
        counted.append(len(text))
        return size(text)

    asyncio.run(fit_prompt(replace(LONG, messages=LONG.messages * 300), PLAIN, 512, counting))
    assert sum(counted) < 10_000
