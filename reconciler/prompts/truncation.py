"""Truncates a conversation to fit a model's context window.

Tokens merge across joins, so the counts of parts do not add up. Every result here was counted as a whole.
"""

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from reconciler.prompts.conversation import Conversation
from reconciler.prompts.rendering import fill, history
from reconciler.spec.submission import Formatter

Count = Callable[[str], Awaitable[int]]
"""Counts a prompt's tokens as a server would, including the special tokens that the server adds."""
Turn = dict[str, str]
CountChat = Callable[[list[Turn]], Awaitable[int]]

_ADDED_TOKENS = 4
# More than prose has, so that most texts are counted only once and a huge text is never read whole.
_CHARACTERS_PER_TOKEN = 6


class DoesNotFit(Exception):
    """The fixed part of a prompt exceeds the token limit, so no truncation can help."""

    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"{what} alone takes more than the {limit} tokens of max_input_tokens")


async def fit_prompt(conversation: Conversation, formatter: Formatter, limit: int, count: Count) -> str:
    """Renders a conversation with a formatter in at most `limit` tokens.

    The memory keeps its start and takes at most half the window. The scene and the messages are cut from the left.
    """

    def remembering(length: int) -> str:
        return fill(conversation, formatter, "memory_template", memory=conversation.memory[:length])

    response, pieces = fill(conversation, formatter, "response_template"), history(conversation, formatter)
    body = "".join(pieces)
    kept = await _longest_text(range(len(conversation.memory) + 1), remembering, limit // 2, count)
    for memory in ("",) if kept is None else (remembering(kept), ""):

        def ending(length: int, memory: str = memory) -> str:
            return memory + _end(body, length) + response

        length = None
        if formatter.truncate_by_message:
            length = await _longest_text(list(accumulate(map(len, reversed(pieces)))), ending, limit, count)
        if length is None:  # the newest message is cut, not dropped
            length = await _longest_text(range(len(body) + 1), ending, limit, count)
        if length is not None:
            return ending(length)
    raise DoesNotFit("the response template, with the names in it,", limit)


async def fit_text(text: str, limit: int, count: Count) -> str:
    """The longest ending of `text` that fits in `limit` tokens."""
    length = await _longest_text(range(len(text) + 1), lambda length: _end(text, length), limit, count)
    if length is None:
        raise DoesNotFit("what the tokenizer adds", limit)
    return _end(text, length)


async def fit_chat(conversation: Conversation, system: str, limit: int, count: CountChat) -> list[Turn]:
    """Truncates a conversation for a model's own chat template, dropping whole messages, oldest first.

    The persona and the scene open the first message, because some templates refuse a system role.
    """
    persona = "\n\n".join(filter(None, [conversation.memory, conversation.prompt]))
    messages = conversation.messages

    def chat(start: int, standing: int, newest: int | None = None) -> list[Turn]:
        kept = list(messages[start:])
        if kept and newest is not None:
            kept[-1] = replace(kept[-1], content=_end(kept[-1].content, newest))
        turns = [{"role": message.role, "content": message.content} for message in kept]
        if opening := persona[: max(standing - len(system), 0)]:
            first = turns[0] if turns else {"role": "user", "content": ""}
            turns[:1] = [first | {"content": "\n\n".join(filter(None, [opening, first["content"]]))}]
        head = [{"role": "system", "content": system[:standing]}] if system[:standing] else []
        return head + turns or [{"role": "user", "content": ""}]

    standing, last = len(system) + len(persona), max(len(messages) - 1, 0)
    lengths = list(accumulate(len(message.content) + 1 for message in reversed(messages))) or [0]
    if standing + lengths[-1] <= limit * _CHARACTERS_PER_TOKEN and await count(chat(0, standing)) <= limit:
        return chat(0, standing)
    if standing:
        half = (limit + await count(chat(last, 0, 0))) // 2
        standing = await _longest_fitting(range(standing + 1), lambda length: count(chat(last, length, 0)), half) or 0
    # Some templates insist that a user speaks first.
    starts = {n: last - i for i, n in enumerate(lengths) if i in (0, last) or messages[last - i].role == "user"}
    if (length := await _longest_fitting(list(starts), lambda n: count(chat(starts[n], standing)), limit)) is not None:
        return chat(starts[length], standing)
    if (
        length := await _longest_fitting(range(lengths[0] + 1), lambda n: count(chat(last, standing, n)), limit)
    ) is not None:
        return chat(last, standing, length)
    raise DoesNotFit("the model's chat template", limit)


def _end(text: str, length: int) -> str:
    return text[max(len(text) - length, 0) :]


async def _longest_text(lengths: Sequence[int], text: Callable[[int], str], limit: int, count: Count) -> int | None:
    whole = text(lengths[-1])
    if whole.isascii() and len(whole) + _ADDED_TOKENS <= limit:  # no tokenizer splits an ASCII character
        return lengths[-1]
    return await _longest_fitting(lengths, lambda length: count(text(length)), limit)


async def _longest_fitting(lengths: Sequence[int], size: Callable[[int], Awaitable[int]], limit: int) -> int | None:
    """Searches the ascending `lengths` for the greatest whose size is within `limit`, or returns None if none is.

    The search stops early at a size within 1% of the limit. Counting is the costly step, so each guess is interpolated
    from the earlier ones.
    """
    slack = limit // 100
    low, high = -1, len(lengths)
    under, over = (0, 0), None
    guess, tries = float(limit * _CHARACTERS_PER_TOKEN), 0
    while high - low > 1:
        index = min(max(bisect_right(lengths, guess) - 1, low + 1), high - 1)
        tokens = await size(lengths[index])
        if limit - slack <= tokens <= limit and slack:
            return lengths[index]
        if tokens <= limit:
            low, under = index, (lengths[index], tokens)
        else:
            high, over = index, (lengths[index], tokens)
        tries += 1
        if over is None:
            guess = lengths[index] * 4
        elif tries > 4 and tries % 2:  # uneven text would make interpolation crawl
            guess = (under[0] + over[0]) / 2
        else:
            guess = under[0] + (over[0] - under[0]) * (limit - slack / 2 - under[1]) / (over[1] - under[1])
    return lengths[low] if low >= 0 else None
