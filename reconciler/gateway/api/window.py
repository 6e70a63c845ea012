"""Fits a request's prompt into its submission's window, and measures what that cuts."""

from dataclasses import dataclass

from reconciler.backends.addresses import Target
from reconciler.gateway.api.bodies import Json
from reconciler.gateway.errors import Refusal
from reconciler.gateway.routing.counting import Counting
from reconciler.prompts import Conversation, render
from reconciler.prompts.body import Chat, Turn
from reconciler.prompts.truncation import fit_chat, fit_prompt, fit_text, is_surely_within, whole_chat
from reconciler.spec.submission import Formatter


@dataclass
class Window:
    """The window of one request. `cut` adds up the tokens that its prompts have lost.

    A client that gives a limit of its own, as `asked`, has asked for a cut, and is not refused one.
    """

    target: Target
    counting: Counting
    asked: int | None = None
    cut: int = 0

    @property
    def limit(self) -> int:
        most = self.target.submission.generation_params.max_input_tokens
        return min(self.asked or most, most)

    async def text(self, text: str) -> str:
        """Keeps the end of a text."""
        return await self._kept(text, await fit_text(text, self.limit, self._count))

    async def formatted(self, conversation: Conversation, formatter: Formatter) -> str:
        kept = await fit_prompt(conversation, formatter, self.limit, self._count)
        return await self._kept(render(conversation, formatter), kept)

    def tokens(self, tokens: list[int]) -> list[int]:
        self._note(len(tokens), min(len(tokens), self.limit))
        return tokens[-self.limit :]

    async def cut_by_server(self, source: str | list[int]) -> None:
        """Notes the cut in an input that is sent whole, for the server to truncate."""
        if isinstance(source, list) or not is_surely_within(source, self.limit):
            size = len(source) if isinstance(source, list) else await self._count(source)
            self._note(size, min(size, self.limit))

    async def chat(self, chat: Chat, template_fields: Json) -> list[Turn]:
        """The messages for the model's own chat template, in a shape that it takes."""
        counted: list[tuple[list[Turn], list[Turn], int]] = []

        async def accepted(turns: list[Turn]) -> tuple[list[Turn], int]:
            if not (known := next((each for each in counted if each[0] == turns), None)):
                counted.append(known := (turns, *await self.counting.chat(self.target, turns, template_fields)))
            return known[1], known[2]

        async def count(turns: list[Turn]) -> int:
            return (await accepted(turns))[1]

        whole = whole_chat(chat)
        if self._refuses:
            self._note(await count(whole), min(await count(whole), self.limit))
        kept = whole if self._refuses else await fit_chat(chat, self.limit, count)
        if kept != whole:
            self._note(max(await count(whole), await count(kept) + 1), await count(kept))
        return (await accepted(kept))[0]

    @property
    def _refuses(self) -> bool:
        return self.target.submission.generation_params.overflow == "refuse" and self.asked is None

    async def _count(self, text: str) -> int:
        return await self.counting.text(self.target, text)

    async def _kept(self, whole: str, kept: str) -> str:
        if kept == whole:
            return kept
        size = await self._count(whole)
        if self._refuses and size <= self.limit:  # only the memory was over its share
            return whole
        # Tokens merge anew where a text is cut, so a small cut may seem to be none.
        self._note(size, min(await self._count(kept), size - 1))
        return kept

    def _note(self, size: int, kept: int) -> None:
        if size > kept and self._refuses:
            message = f'The prompt has {size:,} tokens, and "{self.target.id}" takes {self.limit:,}. Shorten it.'
            raise Refusal(400, "context_length_exceeded", message)
        self.cut += size - kept
