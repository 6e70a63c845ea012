"""Asks a server the cases of a set, greedily."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reconciler.checks.client.chats import chat_request
from reconciler.checks.client.completions import plain_chat_request, read_reply
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request, RequestError
from reconciler.checks.client.tokens import RequestFailed, or_raise, send_with_retries
from reconciler.prompts.body import Chat, ChatMessage
from reconciler.prompts.truncation import DoesNotFit
from reconciler.spec.cases import Case
from reconciler.spec.submission import Submission

_BATCH = 32
Prepare = Callable[[Chat], Request]


@dataclass(frozen=True)
class Answer:
    """A reply without its reasoning or, if the case was `refused`, why."""

    text: str
    refused: bool = False
    cut_short: bool = False


def as_the_gateway(load: LoadGenerator, model: str, submission: Submission) -> Prepare:
    greedy = replace(submission, generation_params=replace(submission.generation_params, temperature=0, best_of=1))
    return lambda chat: chat_request(load, model, greedy, chat)


def as_any_client(model: str, max_tokens: int) -> Prepare:
    return lambda chat: plain_chat_request(model, chat, max_tokens)


def ask(load: LoadGenerator, prepare: Prepare, cases: Sequence[Case], progress: Callable[[str], None]) -> list[Answer]:
    """Raises `RequestFailed` if the server fails, which says nothing about a case."""
    answers: list[Answer] = []
    for start in range(0, len(cases), _BATCH):
        progress(f"{start} of {len(cases)} cases asked")
        prepared = [_prepared(prepare, case) for case in cases[start : start + _BATCH]]
        outcomes = iter(load.send_all(each for each in prepared if isinstance(each, Request)))
        for request in prepared:
            if isinstance(request, Answer):
                answers.append(request)
            elif isinstance(outcome := next(outcomes), RequestError) and outcome.refused:
                answers.append(Answer(outcome.evidence, refused=True))
            else:
                response = send_with_retries(load, [request])[0] if isinstance(outcome, RequestError) else outcome
                [reply] = or_raise(read_reply(request, response)).candidates
                answers.append(Answer("" if reply.only_reasons else reply.text.strip(), cut_short=reply.cut_short))
    return answers


def _prepared(prepare: Prepare, case: Case) -> Request | Answer:
    messages: Any = case.messages
    try:
        return prepare(Chat(messages=[ChatMessage(role, content) for role, content in messages]))
    except DoesNotFit as cause:
        return Answer(str(cause), refused=True)
    except RequestFailed as failed:
        if not failed.error.refused:
            raise
        return Answer(failed.error.evidence, refused=True)
