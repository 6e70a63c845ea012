"""What is known of a model and of the artifact packed from it."""

from dataclasses import dataclass
from typing import Literal

from reconciler.sizing.shape import ModelShape

MANIFEST_NAME = "reconciler-manifest.json"
Packer = Literal["streaming", "llmcompressor", "published"]


@dataclass(frozen=True)
class Model:
    """One fixed version of a model. `commit` is a Hub commit (40 hex digits) or a digest of a folder's files (64).

    A LoRA adapter has a `rank`, its highest, and no shape. Once resolved it has its `base`, and the architecture and
    the number of parameters are the base's.
    """

    repo: str
    commit: str
    architecture: str | None
    num_parameters: int
    shape: ModelShape | None = None
    rank: int = 0
    base: "Model | None" = None

    @property
    def whole(self) -> "Model":
        """The model that a server loads: an adapter's base, or else this one."""
        return self.base or self

    @property
    def size(self) -> int:
        """The bytes of its weights, or 0 if they are not known."""
        return self.shape.stored_bytes if self.shape else 0


@dataclass(frozen=True)
class ArtifactFile:
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    """An artifact exists when this does: it is written last and deleted first.

    `packer` made the weights, and `calibration` is the SHA-256 of the text that it was given. An adapter names
    the artifact of its `base`, which is kept for as long as the adapter is.
    """

    model: Model
    quantization: str
    files: tuple[ArtifactFile, ...]
    packer: Packer = "streaming"
    calibration: str | None = None
    base: str | None = None

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)
