"""The JSON form of a conversation: OpenAI's messages, with the persona's fields beside them."""

from typing import Literal

from msgspec import Struct

from reconciler.prompts.conversation import Conversation, Message


class Part(Struct):
    """One part of a message whose content is a list."""

    type: Literal["text"]
    text: str


class ChatMessage(Struct):
    """One message in OpenAI's format."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)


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

    def conversation(self, *, with_system: bool) -> Conversation:
        """Converts the body to a `Conversation`.

        A formatter has no system role, so `with_system` appends the system messages to the memory.
        """
        memory = "\n".join(filter(None, [self.memory, self.system if with_system else ""]))
        messages = tuple(
            Message("user" if said.role == "user" else "assistant", said.text)
            for said in self.messages
            if said.role in ("user", "assistant")
        )
        return Conversation(self.bot_name or "Bot", self.user_name or "User", memory, self.prompt or "", messages)
