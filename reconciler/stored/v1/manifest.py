"""An artifact's manifest in format 1. The names and the order of the fields are the format, so they never change."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from reconciler.core.types.artifact import ArtifactFile, Manifest, Model
from reconciler.sizing.shape import ModelShape

FORMAT = 1


class UnreadableManifest(ValueError):
    """The bytes are no manifest that this version can read. The message says why."""


class NewerManifest(UnreadableManifest):
    """A later version wrote the manifest, which may well be intact."""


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
    task: Literal["generate", "classify", "other"] | None
    has_chat_template: bool
    multimodal: bool


class StoredModel(Struct, frozen=True):
    repo: str
    commit: str
    architecture: str | None
    num_parameters: int
    anatomy: StoredShape | None = None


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


class _Versioned(Struct, frozen=True):
    """The one field that every format has."""

    format: int = FORMAT


def encode_manifest(manifest: Manifest) -> bytes:
    files = tuple(StoredFile(file.path, file.size, file.sha256) for file in manifest.files)
    model = store_model(manifest.model)
    stored = StoredManifest(model, manifest.quantization, files, manifest.packer, manifest.calibration)
    return msgspec.json.format(msgspec.json.encode(stored)) + b"\n"


def decode_manifest(data: bytes) -> Manifest:
    """Raises `UnreadableManifest` if `data` is damaged or has a newer format."""
    try:
        if (format := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
            raise NewerManifest(f"it has format {format}, from a newer reconciler")
        stored = msgspec.json.decode(data, type=StoredManifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableManifest(f"it is damaged ({error})") from error
    files = tuple(ArtifactFile(file.path, file.size, file.sha256) for file in stored.files)
    return Manifest(load_model(stored.model), stored.quantization, files, stored.packer, stored.calibration)


def store_model(model: Model) -> StoredModel:
    shape = _store_shape(model.anatomy) if model.anatomy else None
    return StoredModel(model.repo, model.commit, model.architecture, model.num_parameters, shape)


def load_model(stored: StoredModel) -> Model:
    shape = _load_shape(stored.anatomy) if stored.anatomy else None
    return Model(stored.repo, stored.commit, stored.architecture, stored.num_parameters, shape)


def _store_shape(shape: ModelShape) -> StoredShape:
    return StoredShape(
        stored_bytes=shape.stored_bytes,
        value_bytes=shape.value_bytes,
        linear_values=shape.linear_values,
        linear_rows=shape.linear_rows,
        group_size=shape.group_size,
        quantized=shape.quantized,
        attention_heads=shape.attention_heads,
        kv_heads=shape.kv_heads,
        kv_values=shape.kv_values,
        context=shape.context,
        task=shape.task,
        has_chat_template=shape.has_chat_template,
        multimodal=shape.multimodal,
    )


def _load_shape(stored: StoredShape) -> ModelShape:
    return ModelShape(
        stored_bytes=stored.stored_bytes,
        value_bytes=stored.value_bytes,
        linear_values=stored.linear_values,
        linear_rows=stored.linear_rows,
        group_size=stored.group_size,
        quantized=stored.quantized,
        attention_heads=stored.attention_heads,
        kv_heads=stored.kv_heads,
        kv_values=stored.kv_values,
        context=stored.context,
        task=stored.task,
        has_chat_template=stored.has_chat_template,
        multimodal=stored.multimodal,
    )
