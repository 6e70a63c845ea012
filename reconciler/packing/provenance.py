"""What a published repo says of its origin: the provenance file for programs, and the model card for people."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version

import msgspec
import yaml

from reconciler.core.types.artifact import ArtifactFile, Manifest
from reconciler.hub.source import COMMIT

PROVENANCE_NAME = "reconciler-provenance.json"
CARD_NAME = "README.md"
FORMAT = 1

_RECIPES = {
    "fp8": "8-bit floating-point weights, with activations quantized at run time",
    "int8": "8-bit integer weights",
    "int4": "4-bit integer weights in groups, rounded to nearest (W4A16)",
    "int4-gptq": "4-bit integer weights in groups, calibrated with GPTQ (W4A16)",
}


@dataclass(frozen=True)
class Origin:
    """The inputs that determine a pack's output, so that two packs with the same origin are interchangeable.

    `calibration` is the SHA-256 of the calibration text.
    """

    repo: str
    commit: str
    quantization: str
    calibration: str | None


@dataclass(frozen=True)
class Provenance:
    """The contents of a published repo's provenance file: how it was made, and each file's size and hash."""

    format: int
    origin: Origin
    packer: str
    reconciler: str
    files: tuple[ArtifactFile, ...]

    @classmethod
    def of(cls, manifest: Manifest) -> "Provenance":
        origin = Origin(manifest.model.repo, manifest.model.commit, manifest.quantization, manifest.calibration)
        return cls(FORMAT, origin, manifest.packer, version("reconciler"), manifest.files)

    @classmethod
    def decode(cls, data: bytes) -> "Provenance | None":
        """Parses a provenance file. Returns None if it is malformed or in another format version."""
        try:
            provenance = msgspec.json.decode(data, type=Provenance)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        return provenance if provenance.format == FORMAT else None

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def model_card(name: str, provenance: Provenance, licence: Mapping[str, object]) -> bytes:
    origin = provenance.origin
    on_hub = bool(COMMIT.fullmatch(origin.commit))
    # A folder's name may be a stranger's on the Hub, which would then be shown as the parent.
    parent = {"base_model": origin.repo, "base_model_relation": "quantized"} if on_hub else {}
    metadata = {**parent, **licence, "tags": [origin.quantization, "reconciler"]}
    rows = {
        "Source": _code(origin.repo),
        "Commit" if on_hub else "Digest of the source's folder": _code(origin.commit),
        "Recipe": f"{_code(origin.quantization)}: {_RECIPES.get(origin.quantization, 'see config.json')}",
        **({"SHA-256 of the calibration text": _code(origin.calibration)} if origin.calibration else {}),
        "Packer": _code(provenance.packer),
        "Published by": f"reconciler {provenance.reconciler}",
    }
    lines = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n",
        f"# {name.partition('/')[2]}\n",
        f"A quantized copy of {_code(origin.repo)}. The source's licence and terms of use apply to it.\n",
        *(f"- {label}: {value}" for label, value in rows.items()),
        f"\n`{PROVENANCE_NAME}` states the size and SHA-256 of every file.\n",
    ]
    return "\n".join(lines).encode()


def _code(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').split())}`"
