"""Reshapes a conversation for a chat template that refuses a system message, or turns that do not alternate."""

from collections.abc import Iterator
from itertools import pairwise

from reconciler.prompts.body import Turn


def _oddities(turns: list[Turn]) -> tuple[bool, bool, bool]:
    """Whether a conversation has a system message, a greeting first, and two turns of one speaker in a row."""
    spoken = [turn for turn in turns if turn["role"] != "system"]
    greets = bool(spoken) and spoken[0]["role"] == "assistant"
    return len(spoken) < len(turns), greets, any(_can_merge(*pair) for pair in pairwise(spoken))


def shapes(turns: list[Turn]) -> Iterator[list[Turn]]:
    """The conversation as it is, and then ever plainer forms of it."""
    has_system, greets, repeats = _oddities(turns)
    yield turns
    system, spoken = turns[:has_system], turns[has_system:]
    if greets or repeats:
        yield system + _alternating(spoken)
    if has_system:
        yield _alternating([{"role": "user", "content": system[0]["content"]}, *spoken])


def _alternating(turns: list[Turn]) -> list[Turn]:
    merged: list[Turn] = [] if turns[0]["role"] == "user" else [{"role": "user", "content": ""}]
    for turn in turns:
        if merged and _can_merge(merged[-1], turn):
            merged[-1] = turn | {"content": "\n\n".join(filter(None, [merged[-1]["content"], turn["content"]]))}
        else:
            merged.append(turn)
    return merged


def _can_merge(first: Turn, second: Turn) -> bool:
    return bool(first["role"] == second["role"] != "tool") and "tool_calls" not in first
