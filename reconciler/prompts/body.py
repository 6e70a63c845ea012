"""The JSON form of a conversation: OpenAI's messages, with the persona's fields beside them."""

from typing import Any, Literal

from msgspec import Struct

from reconciler.prompts.conversation import Conversation, Message

Turn = dict[str, Any]
"""A message as a model's server takes it."""


class Part(Struct):
    """One part of a message whose content is a list."""

    type: Literal["text"]
    text: str


class ChatMessage(Struct, omit_defaults=True):
    """One message in OpenAI's format. `reasoning_content` is the older name of `reasoning`."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    function_call: Any = None

    def __post_init__(self) -> None:
        if self.content is None and self.role != "assistant":
            raise ValueError("Only the assistant's message may have no content")
        if self.content is None and self.function_call:
            raise ValueError("A message's function_call is not supported; use tool_calls")

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""

    @property
    def turn(self) -> Turn:
        turn: Turn = {"role": self.role, "content": None if self.content is None and self.tool_calls else self.text}
        if self.name or self.tool_calls or self.tool_call_id or self.reasoning or self.reasoning_content:
            more = {"name": self.name, "tool_calls": self.tool_calls, "tool_call_id": self.tool_call_id}
            more["reasoning"] = self.reasoning or self.reasoning_content
            turn |= {name: value for name, value in more.items() if value}
        return turn


class Chat(Struct, kw_only=True):
    """A conversation as a client sends it."""

    messages: list[ChatMessage]
    bot_name: str | None = None
    user_name: str | None = None
    memory: str | None = None
    prompt: str | None = None

    @property
    def system(self) -> str:
        """The text of all system and developer messages."""
        return "\n".join(said.text for said in self.messages if said.role in ("system", "developer"))

    @property
    def persona(self) -> str:
        """What the persona's fields say to a model that has no formatter to place them."""
        names = [self.bot_name and f"You are {self.bot_name}.", self.user_name and f"The user is {self.user_name}."]
        return "\n\n".join(filter(None, [" ".join(filter(None, names)), self.memory, self.prompt]))

    @property
    def turns(self) -> list[Turn]:
        """The messages that are not in `system`."""
        return [said.turn for said in self.messages if said.role not in ("system", "developer")]

    @property
    def uses_tools(self) -> bool:
        return any(said.role == "tool" or said.tool_calls for said in self.messages)

    def conversation(self) -> Conversation:
        """The conversation for a formatter. That has no system role, so the system messages follow the memory."""
        memory = "\n".join(filter(None, [self.memory, self.system]))
        messages = tuple(
            Message("user" if said.role == "user" else "assistant", said.text)
            for said in self.messages
            if said.role in ("user", "assistant")
        )
        return Conversation(self.bot_name or "Bot", self.user_name or "User", memory, self.prompt or "", messages)
