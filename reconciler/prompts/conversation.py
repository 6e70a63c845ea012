"""A chat between a user and a character that the model plays."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: Literal["user", "assistant"]
    content: str


@dataclass(frozen=True)
class Conversation:
    """A chat with its messages, oldest first. `memory` is the character's persona and `prompt` is the scene."""

    bot_name: str
    user_name: str
    memory: str
    prompt: str
    messages: tuple[Message, ...]
