"""The digests that decide how little a change costs.

Each lists what it covers by name, so that a new field cannot change one by accident and restart every model.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from reconciler.core.types.artifact import Model
from reconciler.spec.settings import Settings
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
_FORMATTER = (
    "memory_template",
    "prompt_template",
    "bot_template",
    "user_template",
    "response_template",
    "truncate_by_message",
)
_FIDELITY = ("max_perplexity", "baseline", "max_ratio")
_STRESS = ("requests", "concurrency", "max_failed", "max_p50_seconds", "max_p99_seconds", "rounds", "timeout_seconds")


def digest(*parts: object) -> str:
    text = json.dumps(msgspec.to_builtins(parts), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def artifact_key(model: Model, quantization: str, settings: Settings | None = None) -> str:
    """Only a calibrated recipe needs the settings."""
    text = settings.packing.calibration.sha256 if settings and quantization == CALIBRATED else None
    return digest(model.repo, model.commit, f"{quantization}:{text}" if text else quantization, ARTIFACT_FORMAT)


def workload_hash(artifact: str, redeploy: int, spec: Mapping[str, Any]) -> str:
    """`spec` is the parsed serving spec less names, metadata and replica bounds."""
    return digest(artifact, redeploy, spec)


def gate_revision(service: str, submission: Submission) -> str:
    gates = submission.gates
    thresholds = _pick(gates.stress, _STRESS), _pick(gates.fidelity, _FIDELITY), gates.safety.min_score
    return digest(service, _manner(submission), thresholds)


def contender(submission: Submission, artifact: str) -> str:
    """All that shapes its replies, and nothing of where it runs."""
    return digest(artifact, _manner(submission))


def arena_revision(submission: Submission, artifact: str, reward_artifact: str | None) -> str:
    """What a rating belongs to. New weights under the reward model's old id are another reward model."""
    return digest(contender(submission, artifact), reward_artifact)


def _manner(submission: Submission) -> tuple[object, ...]:
    formatters = (each and _pick(each, _FORMATTER) for each in (submission.formatter, submission.reward_formatter))
    return _pick(submission.generation_params, _SAMPLING), submission.reward_model, *formatters


def _pick(section: object, names: tuple[str, ...]) -> dict[str, object]:
    return {name: getattr(section, name) for name in names}
