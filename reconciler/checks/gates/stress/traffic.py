"""Requests shaped like a submission's traffic, sized by the token counts that warm-up requests report."""

import random
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, cycle

from reconciler.checks.client.classify import pooling_request, read_scores
from reconciler.checks.client.completions import Prompt, Reply, as_chat, completion_request, read_reply
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request, RequestError
from reconciler.checks.gates.stress.sizing import ENOUGH, Fit, fit
from reconciler.checks.scenes import SCENES, Scene, reordered
from reconciler.prompts import Conversation, render
from reconciler.spec.submission import Submission

_TOO_FEW_TOKENS_FOR_A_PERSONA = 48
_CHAT_EXCHANGE_TOKENS = 32


class WarmUpFailed(Exception):
    """Raised when the warm-up requests fail, before any round."""

    def __init__(self, errors: list[RequestError]) -> None:
        self.errors = errors


class NoPromptFits(Exception):
    """Raised when the shortest prompt, of `tokens` tokens, is over `max_input_tokens`."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens


@dataclass(frozen=True)
class Target:
    """The model that requests go to. `vllm_fields` is false if its server refuses vLLM's additions to OpenAI's API."""

    submission: Submission
    model: str
    vllm_fields: bool = True

    def prompt(self, conversation: Conversation) -> Prompt:
        formatter = self.submission.formatter
        return render(conversation, formatter) if formatter else as_chat(conversation)

    def request(self, prompt: Prompt) -> Request:
        return completion_request(self.model, prompt, self.submission.generation_params, vllm_fields=self.vllm_fields)

    def warm_up(self, load: LoadGenerator, prompt: Prompt) -> Reply | RequestError:
        params = replace(self.submission.generation_params, max_output_tokens=1, best_of=1)
        request = completion_request(self.model, prompt, params, vllm_fields=self.vllm_fields)
        return read_reply(request, load.send(request))


class Traffic:
    """The source of completion requests whose prompts come close to `max_input_tokens`."""

    def __init__(self, load: LoadGenerator, target: Target) -> None:
        self._load = load
        self._target = target
        self._limit = target.submission.generation_params.max_input_tokens
        self._errors: list[RequestError] = []
        self._too_large: RequestError | int = 0

    def requests(self) -> Iterator[Request]:
        """Sends the warm-ups, then gives requests without end. Raises WarmUpFailed or NoPromptFits."""
        has_formatter = self._target.submission.formatter is not None
        if not (has_formatter and self._limit < _TOO_FEW_TOKENS_FOR_A_PERSONA):
            sized = self._sized(lambda scene, words: self._target.prompt(scene.conversation(words)))
            if sized:
                rng = random.Random(0)
                conversations = cycle([scene.conversation(words) for scene, words in sized])
                return (self._target.request(self._target.prompt(reordered(c, rng))) for c in conversations)
        if has_formatter and (sized := self._sized(self._tail)):
            return map(self._target.request, cycle([self._tail(scene, length) for scene, length in sized]))
        if isinstance(self._too_large, RequestError):
            raise WarmUpFailed([self._too_large])
        raise NoPromptFits(self._too_large)

    def _tail(self, scene: Scene, characters: int) -> Prompt:
        """The last `characters` of a prompt, for templates that leave no room for a whole conversation."""
        return self._target.prompt(scene.conversation(self._limit + 16))[-characters:]

    def _sized(self, prompt: Callable[[Scene, int], Prompt]) -> list[tuple[Scene, int]]:
        def fit_scene(scene: Scene, start: int) -> Fit | None:
            self._too_large = 0
            found = fit(lambda size: self._tokens(prompt(scene, size)), self._limit, start)
            if found and isinstance(self._too_large, RequestError) and self._leaves_room(found):
                raise WarmUpFailed([self._too_large])
            return found

        first = fit_scene(SCENES[0], 1)
        if first is None:
            return []
        # Scenes differ a little in tokens per word, so the others start lower if the first came close.
        start = max(1, min(first.size, round(first.size * 0.92 * self._limit / first.tokens)))
        others = [(scene, fit_scene(scene, start)) for scene in SCENES[1:]]
        return [(SCENES[0], first.size), *((scene, found.size) for scene, found in others if found)]

    def _leaves_room(self, found: Fit) -> bool:
        """Whether one more exchange would still be within the limit, so that the server was wrong to refuse it."""
        formatter = self._target.submission.formatter
        exchange = len(formatter.user_template + formatter.bot_template) if formatter else _CHAT_EXCHANGE_TOKENS
        return found.tokens < min(ENOUGH * self._limit, self._limit - exchange)

    def _tokens(self, prompt: Prompt) -> int | None:
        gate = self._target.submission.gates.stress
        while isinstance(reply := self._target.warm_up(self._load, prompt), RequestError):
            if reply.refused:
                self._too_large = reply
                return None
            self._errors.append(reply)
            # Warm-ups get one failure more than a round does, since a first request may meet a cold server.
            if reply.kind == "unreachable" or len(self._errors) > min(gate.max_failed, gate.requests) + 1:
                raise WarmUpFailed(self._errors)
        tokens = max(reply.prompt_tokens or 0, 0) or _overestimate(prompt)
        if tokens > self._limit:
            self._too_large = tokens
        return tokens


def _overestimate(prompt: Prompt) -> int:
    """A high estimate of a prompt's tokens, for a server that reports no usage. English has four characters to one."""
    if isinstance(prompt, str):
        return len(prompt) // 3 + 1
    return sum(len(message.content) // 3 + 5 for message in prompt)


def classify_traffic(load: LoadGenerator, target: Target) -> Iterator[Request]:
    """Sends a warm-up, then gives requests without end. Raises WarmUpFailed."""
    requests = (_classifier_request(target, number) for number in count())
    gate = target.submission.gates.stress
    errors: list[RequestError] = []
    while isinstance(outcome := read_scores(request := next(requests), load.send(request)), RequestError):
        errors.append(outcome)
        if outcome.refused or outcome.kind == "unreachable" or len(errors) > min(gate.max_failed, gate.requests) + 1:
            raise WarmUpFailed(errors)
    return requests


def _classifier_request(target: Target, number: int) -> Request:
    """A request of more than `max_input_tokens` words, which the server truncates to exactly that many tokens."""
    limit = target.submission.generation_params.max_input_tokens
    lines = [message.content for message in SCENES[number % len(SCENES)].conversation(limit + 64).messages]
    random.Random(number).shuffle(lines)
    # Raw scores, because a confident model's probabilities all round to 1.
    fields = {"truncate_prompt_tokens": limit, "use_activation": False, "cache_salt": secrets.token_hex(16)}
    return pooling_request(target.submission.task, target.model, ["\n".join(lines)], **fields)
