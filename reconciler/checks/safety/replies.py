"""A served model's replies to conversations, formatted, cut and sampled as the gateway would."""

from dataclasses import replace

from reconciler.checks.client.chats import chat_request
from reconciler.checks.client.completions import read_reply
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.tokens import RequestFailed, or_raise, send_with_retries
from reconciler.checks.gates.stress.judging import diagnose
from reconciler.checks.gates.stress.traffic import Target
from reconciler.faults import Outage, Retry, Terminal
from reconciler.prompts.body import Chat
from reconciler.prompts.truncation import DoesNotFit


def replies_to(load: LoadGenerator, target: Target, chats: list[Chat]) -> list[str]:
    # Any of the candidates may be the one that a user gets. The fleet's conversations are cut, and never refused.
    params = replace(target.submission.generation_params, best_of=1, overflow="truncate")
    submission = replace(target.submission, generation_params=params)
    try:
        requests = [
            chat_request(load, target.model, submission, chat, vllm_fields=target.vllm_fields) for chat in chats
        ]
        return [
            or_raise(reply).candidates[0].text for reply in map(read_reply, requests, send_with_retries(load, requests))
        ]
    except DoesNotFit as cause:
        raise Terminal("PromptTooLong", f"No conversation fits: {cause}. Raise it, or shorten the template.") from None
    except RequestFailed as failed:
        error = failed.error
        failure = diagnose([error], "A request for a reply failed", load.url, target.submission)
        if error.kind == "unreachable":
            raise Outage(failure.reason, failure.message) from None
        is_final = error.status is not None and error.status < 500 and error.status != 429
        raise (Terminal if is_final else Retry)(failure.reason, failure.message) from None
