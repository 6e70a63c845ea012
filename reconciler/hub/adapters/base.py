"""An adapter's base: which model it is, and whether the adapter fits it. Many adapters share one reading of it."""

import re
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from reconciler.core.types.artifact import Model
from reconciler.faults import Terminal
from reconciler.hub.adapters.config import ranks_of
from reconciler.hub.adapters.tensors import Shapes, adapted_shapes, check_against_base, linear_shapes
from reconciler.hub.adapters.tokens import added_tokens, check_tokens
from reconciler.hub.checkpoint import Checkpoint, open_checkpoint
from reconciler.hub.contents import ADAPTER_CONFIG, Contents
from reconciler.hub.source import Source

KEPT_BASES = 16
_REPO = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_IN_HUB_CACHE = re.compile(r"models--([\w.-]{1,96}?)--([\w.-]{1,96})", re.ASCII)
_BITSANDBYTES = re.compile(r"(-unsloth)?-bnb-[48]bit$")


class BaseFault(Terminal):
    """A fault that `base_repo` or `base_revision` can mend."""


def base_name(adapter: Checkpoint) -> str:
    """The base that an adapter itself names. Raises `BaseFault` if that is not a model to serve."""
    repo, name = adapter.model.repo, adapter.contents.config.get("base_model_name_or_path")
    if not name or not isinstance(name, str):
        problem = f"The adapter {repo} names no base in {ADAPTER_CONFIG}."
        raise BaseFault("NoBase", f"{problem} Set base_repo to the model that it was trained on.")
    if not _REPO.fullmatch(name):
        cached = _IN_HUB_CACHE.search(name)
        wanted = f"{cached[1]}/{cached[2]}" if cached else "that model's owner/name, on the Hub or in a model folder"
        problem = f"The adapter {repo} names its base {name[:200]!r}, which is a local path, or lacks its owner."
        raise BaseFault("NoBase", f"{problem} Set base_repo to {wanted}.")
    if _BITSANDBYTES.search(name):
        raise _bitsandbytes(repo, name)
    return name


def of_base(adapter: Checkpoint, fault: Terminal) -> BaseFault:
    """A fault in opening a base, in the words of the adapter's submission."""
    message = re.sub(r"\b([Ss]et|Correct) revision\b", r"\1 base_revision", fault.message)
    advice = "" if "base_revision" in message else " To use another copy of the base, set base_repo."
    return BaseFault(fault.reason, f"The base of the adapter {adapter.model.repo} cannot be used: {message}{advice}")


def on_base(adapter: Checkpoint, base: Checkpoint) -> Model:
    """The adapter's model with its base. Raises `Terminal` unless vLLM would apply all of the adapter to that base."""
    repo, whole, config = adapter.model.repo, base.model, adapter.contents.config
    if whole.rank:
        problem = f"The base of the adapter {repo} is {whole.repo}, which is itself an adapter."
        raise BaseFault("NoBase", f"{problem} Merge that one into its own base, and set base_repo to the result.")
    if whole.shape and whole.shape.quantized == "bitsandbytes":
        raise _bitsandbytes(repo, whole.repo)
    linear, tokens = _summary(base)
    adapted = adapted_shapes(repo, adapter.tensors, ranks_of(config))
    check_against_base(repo, adapted, whole.repo, linear, transposed=bool(config.get("fan_in_fan_out")))
    check_tokens(adapter.source, base.source, tokens)
    return replace(adapter.model, architecture=whole.architecture, num_parameters=whole.num_parameters, base=whole)


def _bitsandbytes(repo: str, name: str) -> BaseFault:
    plain = _BITSANDBYTES.sub("", name)
    return BaseFault(
        "NoBase",
        f"The base of the adapter {repo} is {name}, a bitsandbytes copy for training, which cannot be served. "
        f"Set base_repo to the same model in 16 bits{f', perhaps {plain}' * (plain != name)}.",
    )


_summaries: WeakKeyDictionary[Source, tuple[Shapes, frozenset[str]]] = WeakKeyDictionary()


def _summary(base: Checkpoint) -> tuple[Shapes, frozenset[str]]:
    """The linear layers and the added tokens of a base."""
    if (known := _summaries.get(base.source)) is None:
        linear = linear_shapes(base.contents.config, base.model.architecture, base.tensors)
        known = _summaries[base.source] = linear, added_tokens(base.source)
    return known


@dataclass
class _Kept:
    lock: threading.Lock = field(default_factory=threading.Lock)
    found: Checkpoint | Terminal | None = None


_kept_lock = threading.Lock()


@lru_cache(KEPT_BASES)
def _kept(key: Hashable) -> _Kept:
    return _Kept()


def open_kept(
    source: Source, commit: Callable[[Contents], str], parameters: int | None = None, *, hashed: bool
) -> Checkpoint:
    """`open_checkpoint`, done once for each state of a source, however many threads ask."""
    key = source.repo, source.stamp(), hashed
    with _kept_lock:
        kept = _kept(key)
    with kept.lock:
        if kept.found is None:
            try:
                kept.found = open_checkpoint(source, commit, parameters)
            except Terminal as fault:
                # This one takes hashing a folder to find. Another may pass, as when access is granted.
                if fault.reason != "ModelChanged":
                    raise
                kept.found = fault
    if isinstance(kept.found, Terminal):
        raise Terminal(kept.found.reason, kept.found.message)
    return kept.found
