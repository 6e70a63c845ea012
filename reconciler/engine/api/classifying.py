"""`/classify`: tokenizes and truncates a request's inputs, and returns their scores in vLLM's format."""

import time
import uuid
from typing import Annotated, Literal

import torch
from msgspec import Meta

from reconciler.engine.api.replies import Json
from reconciler.engine.api.requests import Addressed, Malformed, Refusal, Text
from reconciler.engine.model import Model
from reconciler.engine.prompts import check_tokens, sources_of


class PoolingRequest(Addressed, kw_only=True):
    """The fields that requests to `/classify` and `/v1/embeddings` share."""

    input: str | Annotated[list[int | str | list[int]], Meta(min_length=1)]
    add_special_tokens: bool = True
    truncate_prompt_tokens: int | None = None
    truncation_side: Literal["left", "right"] | None = None
    cache_salt: Text | None = None

    def __post_init__(self) -> None:
        if (self.truncate_prompt_tokens or 0) < -1:
            raise Malformed("truncate_prompt_tokens must be -1 or more", "truncate_prompt_tokens")
        if isinstance(self.input, list) and len(set(map(type, self.input))) > 1:
            raise Malformed("input must be a text, token ids, or a list of either", "input")


class ClassifyRequest(PoolingRequest, kw_only=True):
    """The body of a request to `/classify`."""

    use_activation: bool = True


def pooling_inputs(model: Model, request: PoolingRequest) -> list[list[int]]:
    """The tokens of each input, truncated as the request asks. Refuses an input that is empty or too long."""
    limit = f"This model's maximum context length is {model.context} tokens"
    keep = model.context if request.truncate_prompt_tokens == -1 else request.truncate_prompt_tokens
    if keep is not None and keep > model.context:
        raise Refusal(f"{limit}, but truncate_prompt_tokens is {keep}", "truncate_prompt_tokens")
    inputs = []
    for source in sources_of(request.input):
        tokens = _encode(model, request, source, keep) if isinstance(source, str) else source
        if keep is not None:
            tokens = tokens[max(0, len(tokens) - keep) :] if request.truncation_side == "left" else tokens[:keep]
        if not tokens:
            raise Refusal("the input is empty", "input")
        if len(tokens) > model.context:
            raise Refusal(f"{limit}, but the input has {len(tokens)}; shorten it", "input_tokens")
        check_tokens(model, tokens, "input")
        inputs.append(tokens)
    return inputs


def _encode(model: Model, request: PoolingRequest, text: str, keep: int | None) -> list[int]:
    """Tokenizes a text.

    Like vLLM, it keeps the closing special tokens when it truncates, unless the request names a side.
    """
    encode = model.tokenizer.encode
    tokens: list[int] = encode(text, add_special_tokens=request.add_special_tokens, verbose=False)
    if keep and len(tokens) > keep and request.add_special_tokens and not request.truncation_side:
        # The tokenizer's own truncation is a setting that all threads share.
        added = model.tokenizer(text, return_special_tokens_mask=True, verbose=False)["special_tokens_mask"]
        closing = min(keep, added[::-1].index(0) if 0 in added else 0)
        return tokens[: keep - closing] + tokens[len(tokens) - closing :]
    return tokens


def scores(model: Model, use_activation: bool, tokens: list[int]) -> list[float]:
    """Runs the classifier on one input. Returns probabilities or, without `use_activation`, logits."""
    with torch.inference_mode():
        logits = model.network(input_ids=torch.tensor([tokens])).logits[0].float()
    if not logits.isfinite().all():
        raise ArithmeticError("the model's scores are not finite")
    problem = model.network.config.problem_type
    if use_activation and problem != "regression":
        logits = logits.sigmoid() if problem == "multi_label_classification" or len(logits) < 2 else logits.softmax(-1)
    return list(logits.tolist())


def classify_reply(model: Model, name: str, inputs: list[list[int]], rows: list[list[float]]) -> Json:
    labels = model.network.config.id2label
    read = sum(map(len, inputs))
    return {
        "id": f"classify-{uuid.uuid4().hex}",
        "object": "list",
        "created": int(time.time()),
        "model": name,
        "data": [
            {"index": index, "label": labels.get(row.index(max(row))), "probs": row, "num_classes": len(row)}
            for index, row in enumerate(rows)
        ],
        "usage": {"prompt_tokens": read, "completion_tokens": 0, "total_tokens": read},
    }
