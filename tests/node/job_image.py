"""`make test-job-image`: builds the job target of the Dockerfile, and has it pack a tiny model in int8."""

import json
import sys
import tempfile
from pathlib import Path

from tests.models import make_tiny_llama
from tests.node import images


def pack(container, folder, *env):
    model = images.once("model", make_tiny_llama)
    for file in model.iterdir():
        file.chmod(0o644)  # the image's user is not ours
    mounts = ("--volume", f"{model}:/model:ro", "--volume", f"{folder}:/out")
    command = ("reconciler", "pack", "/model", "--quantization=int8", "--packer=llmcompressor")
    command += ("--to=/out/packed", "--report=/out/report.json")
    return images.buildah("run", *mounts, *(f"--env={each}" for each in env), container, "--", *command)


def main():
    if advice := images.missing_tools():
        sys.exit(f"error: {advice}")
    image = images.build("job")
    container = images.buildah("from", "--pull-never", image)
    try:
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name)).chmod(0o777)
            try:
                pack(container, folder, "RECONCILER_REQUIRE_GPU=1", "CUDA_VISIBLE_DEVICES=")
            except AssertionError:
                report = json.loads((folder / "report.json").read_bytes())
            assert report["reason"] == "GpuUnusable", report
            print(report["message"], pack(container, folder), sep="\n")
            config = json.loads((folder / "packed/config.json").read_bytes())
            assert config["quantization_config"]["format"] == "int-quantized"
    finally:
        images.buildah("rm", container)
    print(f"The job's image has {images.megabytes(image):,} MB.")


if __name__ == "__main__":
    main()
