"""Renders a conversation with a submission's formatter."""

import re
from functools import cache

from reconciler.prompts.conversation import Conversation
from reconciler.spec.defaults import schema
from reconciler.spec.submission import Formatter

# ChatML's <|im_start|> is left out: it opens every turn, and models that have a BOS token expect it in front of that.
_BOS_TOKENS = (
    "<s>",
    "<bos>",
    "<BOS_TOKEN>",
    "[BOS]",
    "<|begin_of_text|>",
    "<|startoftext|>",
    "<\uff5cbegin\u2581of\u2581sentence\uff5c>",
)


def render(conversation: Conversation, formatter: Formatter) -> str:
    """Renders the whole prompt: the memory, the scene, the messages, then the response template."""
    memory = fill(conversation, formatter, "memory_template", memory=conversation.memory)
    return "".join([memory, *history(conversation, formatter), fill(conversation, formatter, "response_template")])


def history(conversation: Conversation, formatter: Formatter) -> list[str]:
    """Renders the scene and each message, as separate strings."""
    fields = {"user": "user_template", "assistant": "bot_template"}
    messages = (fill(conversation, formatter, fields[m.role], message=m.content) for m in conversation.messages)
    return [fill(conversation, formatter, "prompt_template", prompt=conversation.prompt), *messages]


def fill(conversation: Conversation, formatter: Formatter, field: str, **values: str) -> str:
    """Fills the placeholders of the formatter's template `field` with `values` and the two speakers' names."""
    values |= {"bot_name": conversation.bot_name, "user_name": conversation.user_name}
    return _placeholders(field).sub(lambda found: values[found[1]], getattr(formatter, field))


def starts_with_bos(prompt: str) -> bool:
    """Whether a prompt already starts with a BOS token.

    Such a prompt must be sent with `add_special_tokens: false`, or the server puts a second BOS in front.
    """
    return prompt.lstrip().startswith(_BOS_TOKENS)


@cache
def _placeholders(field: str) -> re.Pattern[str]:
    names = schema("submission")["properties"]["formatter"]["properties"][field]["x-placeholders"]
    return re.compile(r"\{(" + "|".join(names) + r")\}")
