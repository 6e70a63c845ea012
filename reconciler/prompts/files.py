"""Reads a conversation from a file, as editors save it and as people type it."""

from collections.abc import Collection
from typing import Any

import msgspec

from reconciler.prompts.body import Chat, ChatMessage
from reconciler.spec.loading.wording import quoted, suggestion

# A saved request has these beside its conversation. They are no misspellings, however near they come to one.
_OF_REQUESTS = ("model", "user", "prompt_logprobs", "prompt_cache_key")


def read_conversation(data: bytes) -> tuple[Chat, list[str]]:
    """Returns the conversation and the keys that are no part of one. Raises ValueError, also for a misspelt key."""
    try:
        fields = msgspec.json.decode(data.decode("utf-8-sig"), type=dict[str, Any])
        ignored = _unknown(fields, Chat.__struct_fields__)
        for message in fields["messages"] if isinstance(fields.get("messages"), list) else ():
            if isinstance(message, dict):
                ignored += _unknown(message, ChatMessage.__struct_fields__)
                if isinstance(role := message.get("role"), str):
                    message["role"] = role.strip().lower()
        return msgspec.convert(fields, Chat), list(dict.fromkeys(ignored))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _unknown(fields: dict[str, Any], known: Collection[str]) -> list[str]:
    names = [name for name in fields if name not in known]
    for name in names:
        if name not in _OF_REQUESTS and (hint := suggestion(name, known, cutoff=0.8)):
            raise ValueError(f"there is no key {quoted(name)}{hint.removesuffix('?')}")
    return names
