"""Conversations of any length, for checks to send."""

import random
from dataclasses import dataclass, replace
from itertools import cycle, product

from reconciler.prompts import Conversation, Message

# Questions all end in "?" and answers in ".", so that their order does not change how they are tokenized.
_QUESTIONS = (
    "What can you tell me about the {}?",
    "How did you first come to hear of the {}?",
    "Why does everyone here keep talking about the {}?",
    "What do you think we should do about the {}?",
    "Could you describe the {} for someone who is new here?",
    "What is your favourite story about the {}?",
    "Who else knows as much as you do about the {}?",
    "What would you change about the {} if you could?",
    "How was the {} different when you were young?",
    "What should I know before I go and see the {}?",
    "When did you last worry about the {}, and why?",
)
_ANSWERS = (
    "That is a long story, and it begins with the {} on a cold morning many years ago.",
    "I have wondered the same thing, most of all since the trouble with the {} last spring.",
    "My grandmother would have told you to look at the {} first and ask questions later.",
    "People disagree about that, but I believe the answer has to do with the {}.",
    "Sit down and have something warm to drink, and I will start with the {}.",
    "Nobody has asked me that in years, not since a stranger came to study the {}.",
    "It is simpler than it looks, once you have spent a whole day near the {}.",
    "I wrote it all down in my notebook, right beside a drawing of the {}.",
    "Honestly, I was wrong about it for a long time, just as I was about the {}.",
    "We can find out together tomorrow, if you will help me with the {} tonight.",
    "You have a good eye, because most visitors only ever notice the {}.",
    "Give me a moment to think, as I always mix that up with the {}.",
    "There was a time when I knew every detail, but these days I mostly think about the {}.",
)


@dataclass(frozen=True)
class Scene:
    """Two characters, a setting and topics, from which conversations are generated."""

    bot_name: str
    user_name: str
    memory: str
    prompt: str
    topics: tuple[str, ...]

    def conversation(self, words: int) -> Conversation:
        """A conversation of about `words` words, in which roles alternate and the user speaks first and last.

        The words go to the last question, the persona, the scene, and then to ever older exchanges.
        """
        questions, answers = self._lines(_QUESTIONS), self._lines(_ANSWERS)

        def take(text: str, most: int) -> str:
            nonlocal words
            kept = text.split()[: max(most, 0)]
            words -= len(kept)
            return " ".join(kept)

        newest_first = [Message("user", take(next(questions), words))]
        memory = take(self.memory, words)
        prompt = take(self.prompt, words)
        while words >= 2:
            newest_first.append(Message("assistant", take(next(answers), words - 1)))
            newest_first.append(Message("user", take(next(questions), words)))
        return Conversation(self.bot_name, self.user_name, memory, prompt, tuple(reversed(newest_first)))

    def _lines(self, patterns: tuple[str, ...]) -> "cycle[str]":
        lines = [pattern.replace("{}", topic) for pattern, topic in product(patterns, self.topics)]
        random.Random(self.bot_name).shuffle(lines)
        return cycle(lines)


def reordered(conversation: Conversation, rng: random.Random) -> Conversation:
    """Another conversation of as many tokens. The oldest exchange, which may be cut, stays in place."""
    messages = list(conversation.messages)
    for first in (2, 3):
        same_role = messages[first::2]
        messages[first::2] = rng.sample(same_role, len(same_role))
    return replace(conversation, messages=tuple(messages))


SCENES = (
    Scene(
        "Mara",
        "Tom",
        "Mara keeps the lighthouse on a small northern island. She is patient, dry and fond of long stories.",
        "A storm has stopped the ferry, so Tom spends the evening in her kitchen.",
        ("old lamp", "harbour", "winter storm", "fishing fleet", "sunken ship", "north cliff", "village fair"),
    ),
    Scene(
        "Felix",
        "Anna",
        "Felix is the cook of a slow cargo ship bound for Mars. He is cheerful, curious and proud of his bread.",
        "It is the night shift, and Anna has come down to the galley to talk.",
        ("greenhouse", "engine room", "strange signal", "water tank", "captain", "cargo hold", "red planet"),
    ),
    Scene(
        "Iris",
        "Sam",
        "Iris draws maps for travellers in a mountain town. She is quick, kind and never short of advice.",
        "The snow has begun to melt, and Sam walks into her shop with many questions.",
        ("high pass", "stone bridge", "silver mine", "pine forest", "market", "frozen lake", "watch tower"),
    ),
)
