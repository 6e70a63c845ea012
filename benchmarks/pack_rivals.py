"""What users would do instead of `reconciler pack`, and its least cost: `pack_rivals.py NAME ARGUMENTS`."""

import hashlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCHEMES = {"fp8": "FP8_DYNAMIC", "int8": "W8A8", "int4": "W4A16"}


def oneshot(source: str, target: str, recipe: str) -> None:
    import llmcompressor
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(source, dtype="auto")
    modifier = QuantizationModifier(targets="Linear", scheme=SCHEMES[recipe], ignore=["lm_head"])
    llmcompressor.oneshot(model=model, recipe=modifier)
    model.save_pretrained(target, save_compressed=True)


def script(repo: str, bucket: str) -> None:
    """The three steps of a hand-written pipeline, each with its library's defaults."""
    import boto3
    from huggingface_hub import snapshot_download

    with tempfile.TemporaryDirectory() as scratch:
        oneshot(snapshot_download(repo, cache_dir=f"{scratch}/cache"), f"{scratch}/out", "fp8")
        client = boto3.client("s3")
        for path in Path(scratch, "out").iterdir():
            client.upload_file(str(path), bucket, f"m/{path.name}")


def hashing(*folders: str) -> None:
    """SHA-256 of every file, the largest first, on all cores."""

    def of(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    paths = sorted((path for each in folders for path in Path(each).iterdir()), key=lambda path: -path.stat().st_size)
    with ThreadPoolExecutor() as pool:
        print(*pool.map(of, paths))


if __name__ == "__main__":
    {"oneshot": oneshot, "script": script, "hashing": hashing}[sys.argv[1]](*sys.argv[2:])
