"""Opens a model and checks that it can be packed."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from reconciler.core.types.artifact import Model
from reconciler.hub.adapters.config import check_adapter_config, ranks_of
from reconciler.hub.adapters.tensors import adapted_shapes
from reconciler.hub.contents import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Contents, examine
from reconciler.hub.shards import Header, read_header
from reconciler.hub.soundness.config import check_config
from reconciler.hub.soundness.tensors import check_tensors, without_stale_quantization
from reconciler.hub.source import Source
from reconciler.sizing.layers import Tensor
from reconciler.sizing.shape import shape_of


@dataclass(frozen=True)
class Checkpoint:
    """A validated model: its metadata, the files to ship, each shard's header, and where to read them from.

    The model of an adapter has its rank, and no base.
    """

    model: Model
    contents: Contents
    headers: dict[str, Header]
    source: Source

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for header in self.headers.values() for name, tensor in header.tensors.items()}


Opener = Callable[[Source, Callable[[Contents], str], int | None], Checkpoint]
"""`open_checkpoint`, or a cache of it."""


def open_checkpoint(source: Source, commit: Callable[[Contents], str], parameters: int | None = None) -> Checkpoint:
    """Validates a model by reading its small files and the header of each shard, but no weights.

    `commit` computes the model's version from its contents.
    """
    contents = examine(source)
    if contents.config_name == ADAPTER_CONFIG:
        return _open_adapter(source, contents, commit)
    check_config(source, contents.config)
    with ThreadPoolExecutor(8) as pool:
        headers = dict(zip(contents.shards, pool.map(partial(read_header, source), contents.shards), strict=True))
    tensors = {name: tensor for header in headers.values() for name, tensor in header.tensors.items()}
    contents = without_stale_quantization(source.repo, contents, tensors)
    contents = replace(contents, warnings=(*contents.warnings, *check_tensors(source.repo, contents, tensors)))
    parameters = parameters or sum(tensor.values for header in headers.values() for tensor in header.tensors.values())
    shape = shape_of(contents.config, tensors, has_chat_template=contents.has_chat_template, pooling=contents.pooling)
    model = Model(source.repo, commit(contents), contents.architecture, parameters, shape)
    return Checkpoint(model, contents, headers, source)


def _open_adapter(source: Source, contents: Contents, commit: Callable[[Contents], str]) -> Checkpoint:
    check_adapter_config(source, contents.config)
    header, ranks = read_header(source, ADAPTER_WEIGHTS), ranks_of(contents.config)
    adapted_shapes(source.repo, header.tensors, ranks)
    model = Model(source.repo, commit(contents), None, 0, rank=max(ranks))
    return Checkpoint(model, contents, {ADAPTER_WEIGHTS: header}, source)
