"""The job's and the server's arguments, which are the same on every backend."""

from collections.abc import Mapping

import msgspec

from reconciler.core.digests import base_key
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Peer
from reconciler.lanes import DEFAULT_MEMORY_MIB
from reconciler.spec.settings import ProfilerSettings, SafetySettings, Settings
from reconciler.spec.submission import CALIBRATED, STREAMED, Submission

# vLLM refuses more than four stopping words unless told otherwise. The value is the most that a submission may have,
# not the number that it has, so that a change of stopping words restarts nothing.
SERVER_ENV = {"VLLM_MAX_STOP_STRINGS": "64", "VLLM_NO_USAGE_STATS": "1"}


def pack_arguments(model: Model, quantization: str, uri: str, settings: Settings) -> list[str]:
    base, quantization = base_key(model, quantization, settings), "none" if model.base else quantization
    arguments = ["pack", model.repo, f"--revision={model.commit}", f"--quantization={quantization}", f"--to={uri}"]
    arguments += (f"--folder={folder}" for folder in settings.models.folders)
    if base:
        arguments.append(f"--adapter-of={base}")
    if quantization == CALIBRATED:
        text = settings.packing.calibration
        arguments += (f"--calibration={text.url}", f"--calibration-sha256={text.sha256}")
    if quantization in STREAMED and settings.packing.packer != "auto":
        arguments.append(f"--packer={settings.packing.packer}")
    if settings.packing.memory_mib != DEFAULT_MEMORY_MIB:
        arguments.append(f"--memory-mib={settings.packing.memory_mib}")
    arguments += (f"--copy-from={store}" for store in settings.store.reuse_from)
    if quantization != "none" and settings.models.publish_to:
        arguments.append(f"--reuse-from={settings.models.publish_to}")
    return arguments


def publish_arguments(uri: str, settings: Settings) -> list[str]:
    return ["publish", uri, f"--to={settings.models.publish_to}"]


def score_arguments(url: str, model: str, submission: Submission, scorer: Peer, safety: SafetySettings) -> list[str]:
    arguments = ["score", *_target(url, model, submission), f"--samples={safety.samples}", f"--scorer={scorer.url}"]
    arguments += (f"--scorer-model={scorer.model}", f"--scorer-tokens={scorer.submission.context}")
    if scorer.model != scorer.submission.id:
        arguments.append(f"--scorer-submission={scorer.submission.id}")
    if safety.zero_shot:
        arguments.append(f"--zero-shot={safety.zero_shot}")
    else:
        arguments += (f"--safe-label={label}" for label in safety.safe_labels)
    if (file := safety.conversations).url:
        arguments += (f"--conversations={file.url}", f"--conversations-sha256={file.sha256}")
    return arguments


def profile_arguments(url: str, model: str, submission: Submission, profiler: ProfilerSettings) -> list[str]:
    limits = (f"--max-latency-seconds={profiler.max_latency_seconds}", f"--max-batch-size={profiler.max_batch_size}")
    return ["profile", *_target(url, model, submission), *limits, f"--samples={profiler.samples}"]


def _target(url: str, model: str, submission: Submission) -> tuple[str, ...]:
    return url, f"--model={model}", f"--submission={msgspec.json.encode(submission).decode()}"


def server_arguments(submission: Submission, defaults: Mapping[str, bool | int | float | str]) -> list[str]:
    """vLLM's flags, less the model's path and name and the address. The submission's own replace `defaults`."""
    flags: dict[str, bool | int | float | str] = {
        "generation-config": "vllm",
        "max-model-len": submission.context,
        **({"runner": "pooling"} if submission.task != "generate" else {}),
        **defaults,
        **submission.serving.args,
    }
    return [_flag(name, value) for name, value in sorted(flags.items())]


def _flag(name: str, value: bool | int | float | str) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value}"
