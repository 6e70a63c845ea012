"""vLLM's /classify route, for submissions with `task: classify`."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from reconciler.backends.addresses import Route
from reconciler.gateway.api.bodies import Envelope, Inputs, read_object, take
from reconciler.gateway.api.replying import Replier
from reconciler.gateway.errors import Refusal
from reconciler.prompts import starts_with_bos
from reconciler.prompts.truncation import DoesNotFit, fit_text

router = APIRouter()


@router.post("/classify")
async def classify(request: Request) -> Response:
    replier: Replier = request.app.state.replier
    fields = read_object(await request.body())
    inputs = take(fields, Inputs)
    id = request.state.submission = replier.table.route(take(fields, Envelope).model).id

    async def ask(route: Route) -> dict[str, Any]:
        if route.submission.task != "classify":
            raise Refusal(400, "wrong_task", f'"{id}" is no classifier. Use /v1/chat/completions.', "model")
        limit, count = route.submission.generation_params.max_input_tokens, partial(replier.counting.text, route)
        given = [inputs.input] if isinstance(inputs.input, str) else inputs.input
        try:
            texts = [await fit_text(text, limit, count) for text in given]
        except DoesNotFit as error:
            raise Refusal(400, "context_length_exceeded", f'For "{id}", {error}.') from None
        body = {"input": texts, "use_activation": inputs.use_activation}
        body["add_special_tokens"] = not any(map(starts_with_bos, texts))
        return await replier.upstream.post(route, "/classify", body, dict[str, Any])

    with replier.admitted(id):
        return JSONResponse(await replier.routed(id, ask))
