"""`/v1/embeddings`: a vector for each input, in OpenAI's format."""

import base64
import time
import uuid
from typing import Annotated, Literal

import torch
from msgspec import Meta

from reconciler.engine.api.classifying import PoolingRequest
from reconciler.engine.api.replies import Json
from reconciler.engine.api.requests import Refusal
from reconciler.engine.model import Model


class EmbeddingRequest(PoolingRequest, kw_only=True):
    """The body of a request to `/v1/embeddings`. `use_activation` normalizes, and is left to the model by default."""

    encoding_format: Literal["float", "base64"] = "float"
    embed_dtype: Literal["float32"] = "float32"
    endianness: Literal["native", "little"] = "native"
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    use_activation: bool | None = None


def check_dimensions(model: Model, request: EmbeddingRequest) -> None:
    config = model.network.config
    sizes = getattr(config, "matryoshka_dimensions", None)
    if request.dimensions is None:
        return
    if not (sizes or getattr(config, "is_matryoshka", False)):
        raise Refusal(
            "the model is not trained for shortened embeddings (Matryoshka); leave dimensions out", "dimensions"
        )
    if request.dimensions not in (sizes or range(config.get_text_config().hidden_size + 1)):
        raise Refusal(f"the model has no embeddings of {request.dimensions} dimensions", "dimensions")


def embedding(model: Model, request: EmbeddingRequest, tokens: list[int]) -> list[float]:
    assert model.pooler is not None
    with torch.inference_mode():
        vector = model.pooler(model.network(input_ids=torch.tensor([tokens])).last_hidden_state[0])[
            : request.dimensions
        ]
    if not vector.isfinite().all():
        raise ArithmeticError("the model's embedding is not finite")
    if model.pooler.pooling.normalize if request.use_activation is None else request.use_activation:
        vector = torch.nn.functional.normalize(vector, dim=0)
    return list(vector.tolist())


def embedding_reply(name: str, request: EmbeddingRequest, inputs: list[list[int]], rows: list[list[float]]) -> Json:
    def encoded(row: list[float]) -> object:
        is_packed = request.encoding_format == "base64"
        return base64.b64encode(torch.tensor(row, dtype=torch.float32).numpy().tobytes()).decode() if is_packed else row

    read = sum(map(len, inputs))
    return {
        "id": f"embd-{uuid.uuid4().hex}",
        "object": "list",
        "created": int(time.time()),
        "model": name,
        "data": [{"index": index, "object": "embedding", "embedding": encoded(row)} for index, row in enumerate(rows)],
        "usage": {"prompt_tokens": read, "completion_tokens": 0, "total_tokens": read},
    }
