"""The digests that decide how little a change costs.

Each lists what it covers by name, so that a new field cannot change one by accident and restart every model.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from reconciler.core.types.artifact import Model
from reconciler.spec.settings import ProfilerSettings, SafetySettings, Settings
from reconciler.spec.submission import CALIBRATED, Submission

ARTIFACT_FORMAT = 1

_SAMPLING = (
    "temperature",
    "top_p",
    "min_p",
    "top_k",
    "presence_penalty",
    "frequency_penalty",
    "stopping_words",
    "max_input_tokens",
    "max_output_tokens",
    "best_of",
)
# These enter a digest only where they differ from the value given here.
_LATER_SAMPLING = {"repetition_penalty": 1.0, "chat_template_kwargs": {}}
_FORMATTER = (
    "memory_template",
    "prompt_template",
    "bot_template",
    "user_template",
    "response_template",
    "truncate_by_message",
)
_SAFETY = ("scorer", "safe_labels", "zero_shot", "samples")
_PROFILER = ("max_latency_seconds", "max_batch_size", "samples")
# These gates enter every gate revision, in this order. A later gate enters only where it applies.
_FIRST_GATES = ("stress", "fidelity", "safety")


def digest(*parts: object) -> str:
    text = json.dumps(msgspec.to_builtins(parts), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def artifact_key(model: Model, quantization: str, settings: Settings | None = None) -> str:
    """The name of an artifact in the store. Only a calibrated recipe needs the settings.

    An adapter's key covers its base's, so one key always stands for the same replies.
    """
    if model.base:
        return adapter_key(model, artifact_key(model.base, quantization, settings))
    text = settings.packing.calibration.sha256 if settings and quantization == CALIBRATED else None
    return key_of(model.repo, model.commit, quantization, text)


def base_key(model: Model, quantization: str, settings: Settings) -> str | None:
    """The key of an adapter's base, or None for a whole model."""
    return artifact_key(model.base, quantization, settings) if model.base else None


def adapter_key(adapter: Model, base_artifact: str) -> str:
    return key_of(adapter.repo, adapter.commit, f"lora:{base_artifact}", None)


def key_of(repo: str, commit: str, quantization: str, calibration: str | None) -> str:
    return digest(repo, commit, f"{quantization}:{calibration}" if calibration else quantization, ARTIFACT_FORMAT)


def workload_hash(artifact: str, redeploy: int, spec: Mapping[str, Any]) -> str:
    """What needs a new workload when it changes. `spec` is the parsed serving spec less names and replica bounds."""
    return digest(artifact, redeploy, spec)


def gate_revision(workload: str, submission: Submission, thresholds: Mapping[str, object]) -> str:
    """What a pass of the gates holds for. `thresholds` are by gate, and None where a gate has nothing set."""
    later = {name: each for name, each in thresholds.items() if name not in _FIRST_GATES and each is not None}
    return digest(
        workload, _reply_settings(submission), [thresholds.get(name) for name in _FIRST_GATES], *filter(None, [later])
    )


def scoring_inputs(submission: Submission, artifact: str, scorer_artifact: str | None, safety: SafetySettings) -> str:
    settings = pick(safety, _SAFETY) | {"conversations": pick(safety.conversations, ("url", "sha256"))}
    return digest(contender(submission, artifact), submission.redeploy, scorer_artifact, settings)


def profiling_inputs(submission: Submission, artifact: str, workload: str, profiler: ProfilerSettings) -> str:
    return digest(contender(submission, artifact), workload, pick(profiler, _PROFILER))


def contender(submission: Submission, artifact: str) -> str:
    """A digest of all that shapes a submission's replies, and of nothing about where it runs."""
    return digest(artifact, _reply_settings(submission))


def arena_revision(submission: Submission, artifact: str, reward_artifact: str | None) -> str:
    """What a rating belongs to. New weights under the reward model's old id are another reward model."""
    return digest(contender(submission, artifact), reward_artifact)


def _reply_settings(submission: Submission) -> tuple[object, ...]:
    formatters = (each and pick(each, _FORMATTER) for each in (submission.formatter, submission.reward_formatter))
    params = submission.generation_params
    later = {name: value for name, unset in _LATER_SAMPLING.items() if (value := getattr(params, name)) != unset}
    return pick(params, _SAMPLING) | later, submission.reward_model, *formatters


def pick(section: object, names: tuple[str, ...]) -> dict[str, object]:
    return {name: getattr(section, name) for name in names}
