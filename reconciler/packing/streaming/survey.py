"""Sorts a checkpoint's tensors by what the streaming packer does with them."""

from dataclasses import dataclass

from reconciler.hub import Checkpoint
from reconciler.sizing.layers import Tensor
from reconciler.sizing.layout import layout_of


@dataclass(frozen=True)
class Survey:
    """The names of a checkpoint's tensors, sorted by what the conversion does with them."""

    quantized: frozenset[str]
    dropped: frozenset[str]
    verbatim: frozenset[str]
    """The tensors that are copied without even a cast to the config's type."""
    ignore: list[str]
    """The linear layers that are left as they are."""


def survey(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> Survey | None:
    """Returns None if the architecture, or any tensor, is not in the table of families."""
    layout = layout_of(checkpoint.contents.config, checkpoint.contents.architecture, tensors)
    if layout is None or layout.unexpected or checkpoint.contents.pooling:
        return None
    spared = [name.removesuffix(".weight") for name, slot in layout.slots.items() if slot.role == "spared"]
    quantized = frozenset(name for name, slot in layout.slots.items() if slot.role == "quantized")
    return Survey(quantized, layout.obsolete, frozenset(layout.draft), spared + ["lm_head"] * layout.has_tied_head)
