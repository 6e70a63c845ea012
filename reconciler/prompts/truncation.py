"""Truncates a conversation to fit a model's context window.

Tokens merge across joins, so the counts of parts do not add up. Every result here was counted as a whole.
"""

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate

from reconciler.prompts.body import Chat, Turn
from reconciler.prompts.conversation import Conversation
from reconciler.prompts.rendering import fill, history
from reconciler.spec.submission import Formatter

Count = Callable[[str], Awaitable[int]]
"""Counts a prompt's tokens as a server would, including the special tokens that the server adds."""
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


async def fit_chat(chat: Chat, limit: int, count: CountChat) -> list[Turn]:
    """Truncates a conversation for a model's own chat template, dropping whole messages, oldest first."""
    system, persona, turns = chat.system, chat.persona, chat.turns
    cuts, standing = _cuts(turns), len(system) + len(persona)
    lengths = list(cuts)

    def cut(length: int, standing: int, longest: int | None = None) -> list[Turn]:
        kept = [turn for part in cuts[length] for turn in turns[part]]
        if longest is not None:
            kept = [turn | {"content": _end(turn["content"], longest)} if turn["content"] else turn for turn in kept]
        return _with_standing(kept, system[:standing], persona[: max(standing - len(system), 0)])

    if standing + lengths[-1] <= limit * _CHARACTERS_PER_TOKEN and await count(cut(lengths[-1], standing)) <= limit:
        return cut(lengths[-1], standing)
    least = lengths[0]
    if standing:
        half = (limit + await count(cut(least, 0, 0))) // 2
        standing = await _longest_fitting(range(standing + 1), lambda length: count(cut(least, length, 0)), half) or 0
    if (length := await _longest_fitting(lengths, lambda n: count(cut(n, standing)), limit)) is not None:
        return cut(length, standing)
    # What is left is the newest message, or a question with its last call and results. The longest of them are cut.
    sizes = range(max((len(turn["content"] or "") + 2 for part in cuts[least] for turn in turns[part]), default=1))
    if (length := await _longest_fitting(sizes, lambda n: count(cut(least, standing, n)), limit)) is not None:
        return cut(least, standing, length)
    raise DoesNotFit("the model's chat template" + ", with the tools and the last call," * chat.uses_tools, limit)


def whole_chat(chat: Chat) -> list[Turn]:
    """What `fit_chat` gives for a conversation that fits."""
    return _with_standing(chat.turns, chat.system, chat.persona)


def _with_standing(turns: list[Turn], system: str, persona: str) -> list[Turn]:
    """The persona opens the first message, because some templates refuse a system role."""
    if persona:
        first = turns[0] if turns else {"role": "user", "content": ""}
        turns = [first | {"content": "\n\n".join(filter(None, [persona, first["content"]]))}, *turns[1:]]
    return [{"role": "system", "content": system}] * bool(system) + turns or [{"role": "user", "content": ""}]


def _cuts(turns: list[Turn]) -> dict[int, tuple[slice, ...]]:
    """The ways to keep the end of a conversation, by their length in characters, shortest first.

    A user speaks first, as some templates insist, and no tool's result is kept without its call. Where the calls after
    the user's last message are too many, that message stays and the oldest of them go.
    """
    sizes = (len(turn["content"] or "") + len(str(turn.get("tool_calls", ""))) + 1 for turn in reversed(turns))
    after = [0, *accumulate(sizes)][::-1]
    starts, awaited = [], False
    for at in reversed(range(len(turns))):
        awaited = turns[at]["role"] == "tool" or (awaited and "tool_calls" not in turns[at])
        if not awaited:
            starts.append(at)
    asked = next((at for at in starts if turns[at]["role"] == "user"), None)
    cuts: dict[int, tuple[slice, ...]] = {}
    for at in starts:
        if asked is not None and at > asked and "tool_calls" in turns[at]:
            cuts[after[at] + after[asked] - after[asked + 1]] = slice(asked, asked + 1), slice(at, None)
        elif turns[at]["role"] == "user" or at == starts[0]:
            cuts[after[at]] = (slice(at, None),)
    return dict(sorted((cuts | {after[0]: (slice(None),)}).items()))


def is_surely_within(text: str, limit: int) -> bool:
    """Whether a text fits without being counted. No tokenizer splits an ASCII character."""
    return text.isascii() and len(text) + _ADDED_TOKENS <= limit


def _end(text: str, length: int) -> str:
    return text[max(len(text) - length, 0) :]


async def _longest_text(lengths: Sequence[int], text: Callable[[int], str], limit: int, count: Count) -> int | None:
    if is_surely_within(text(lengths[-1]), limit):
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
