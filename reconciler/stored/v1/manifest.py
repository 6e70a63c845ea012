"""An artifact's manifest in format 1."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from reconciler.core.types.artifact import ArtifactFile, Manifest, Model
from reconciler.sizing.shape import ModelShape
from reconciler.stored.v1.codec import copy_as, copy_if_set, from_json, to_json_file


class StoredDetails(Struct, frozen=True):
    model_type: str
    vocabulary: int
    hidden: int
    feed_forward: int
    dense_width: int
    expert_width: int
    window: int
    window_values: int
    state_bytes: int
    state_block_bytes: int
    quant_method: str
    quant_group: int
    quantized_activations: bool


class StoredShape(Struct, frozen=True):
    stored_bytes: int
    value_bytes: int
    linear_values: int
    linear_rows: int
    group_size: int | None
    quantized: str
    attention_heads: int | None
    kv_heads: int | None
    kv_values: int
    context: int | None
    task: Literal["generate", "classify", "embed", "other"] | None
    has_chat_template: bool
    multimodal: bool
    details: StoredDetails | UnsetType = UNSET


class StoredModel(Struct, frozen=True):
    repo: str
    commit: str
    architecture: str | None
    num_parameters: int
    anatomy: StoredShape | None = None
    rank: int | UnsetType = UNSET
    base: "StoredModel | UnsetType" = UNSET


class StoredFile(Struct, frozen=True):
    path: str
    size: int
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class StoredManifest(Struct, frozen=True):
    model: StoredModel
    quantization: str
    files: tuple[StoredFile, ...]
    packer: Literal["streaming", "llmcompressor", "published"] = "streaming"
    calibration: str | None = None
    format: Literal[1] = 1
    base: str | UnsetType = UNSET


def encode_manifest(manifest: Manifest) -> bytes:
    files = tuple(StoredFile(file.path, file.size, file.sha256) for file in manifest.files)
    model = store_model(manifest.model)
    stored = StoredManifest(
        model, manifest.quantization, files, manifest.packer, manifest.calibration, base=manifest.base or UNSET
    )
    return to_json_file(stored)


def decode_manifest(data: bytes) -> Manifest:
    """Raises `Unreadable`."""
    stored = from_json(data, StoredManifest)
    files = tuple(ArtifactFile(file.path, file.size, file.sha256) for file in stored.files)
    return Manifest(
        load_model(stored.model), stored.quantization, files, stored.packer, stored.calibration, stored.base or None
    )


def store_model(model: Model) -> StoredModel:
    shape = None
    if model.shape:
        shape = copy_as(
            StoredShape, {name: value for name, value in vars(model.shape).items() if value or name != "details"}
        )
    base = store_model(model.base) if model.base else UNSET
    return StoredModel(
        model.repo, model.commit, model.architecture, model.num_parameters, shape, model.rank or UNSET, base
    )


def load_model(stored: StoredModel) -> Model:
    shape = copy_if_set(ModelShape, stored.anatomy, details=(stored.anatomy and stored.anatomy.details) or None)
    base = load_model(stored.base) if stored.base else None
    return Model(stored.repo, stored.commit, stored.architecture, stored.num_parameters, shape, stored.rank or 0, base)
