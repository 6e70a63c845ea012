"""Turns a conversation into a request as the gateway would: formatted or reshaped, and cut to the window."""

import asyncio
from collections.abc import Sequence

from reconciler.checks.client.completions import completion_request
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request
from reconciler.checks.client.tokens import RequestFailed, tokenize, tokenize_chat
from reconciler.prompts import render, starts_with_bos
from reconciler.prompts.body import Chat, Turn
from reconciler.prompts.reshaping import shapes
from reconciler.prompts.truncation import DoesNotFit, fit_chat, fit_prompt, whole_chat
from reconciler.spec.submission import Submission


def chat_request(
    load: LoadGenerator, model: str, submission: Submission, chat: Chat, *, vllm_fields: bool = True
) -> Request:
    """Raises `DoesNotFit` for a conversation that the gateway would refuse as too long, and `RequestFailed`."""
    fit = _formatted if submission.formatter else _for_template
    prompt = asyncio.run(fit(load, model, submission, chat))
    return completion_request(model, prompt, submission.generation_params, vllm_fields=vllm_fields)


# The load generator runs an event loop of its own, hence the threads.
async def _formatted(load: LoadGenerator, model: str, submission: Submission, chat: Chat) -> str | Sequence[Turn]:
    async def count(text: str) -> int:
        special = not starts_with_bos(text)
        return len((await asyncio.to_thread(tokenize, load, model, [text], add_special_tokens=special))[0])

    params, formatter = submission.generation_params, submission.formatter
    assert formatter is not None
    if params.overflow == "truncate":
        return await fit_prompt(chat.conversation(), formatter, params.max_input_tokens, count)
    if await count(whole := render(chat.conversation(), formatter)) > params.max_input_tokens:
        raise DoesNotFit("the conversation", params.max_input_tokens)
    return whole


async def _for_template(load: LoadGenerator, model: str, submission: Submission, chat: Chat) -> str | Sequence[Turn]:
    params, counted = submission.generation_params, dict[str, tuple[list[Turn], int]]()
    fields = {"chat_template_kwargs": params.chat_template_kwargs} if params.chat_template_kwargs else {}

    def accepted(turns: list[Turn]) -> tuple[list[Turn], int]:
        refusals = []
        for shape in shapes(turns):
            try:
                return shape, len(tokenize_chat(load, model, shape, **fields))
            except RequestFailed as failed:
                if not failed.error.refused:
                    raise
                refusals.append(failed)
        raise refusals[0]

    async def count(turns: list[Turn]) -> int:
        if (key := repr(turns)) not in counted:
            counted[key] = await asyncio.to_thread(accepted, turns)
        return counted[key][1]

    kept = whole_chat(chat) if params.overflow == "refuse" else await fit_chat(chat, params.max_input_tokens, count)
    if await count(kept) > params.max_input_tokens:
        raise DoesNotFit("the conversation", params.max_input_tokens)
    return counted[repr(kept)][0]
