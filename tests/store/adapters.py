"""Artifacts of adapters, laid out without a pack job."""

import json
from dataclasses import replace

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.stored.v1.manifest import decode_manifest, encode_manifest
from tests.packing.artifacts import with_manifest

BASE = "b" * 24
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def key(number):
    return f"{number:024x}"


def put_artifact(place, key, base=BASE, config=None):
    config = config or json.dumps({"peft_type": "LORA", "r": 8, "base_model_name_or_path": "acme/tiny"}).encode()
    files = with_manifest({CONFIG: config, WEIGHTS: key.encode()})
    files[MANIFEST_NAME] = encode_manifest(replace(decode_manifest(files[MANIFEST_NAME]), base=base))
    for name, data in files.items():
        place.put(f"{key}/{name}", data)
