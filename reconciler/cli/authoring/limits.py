"""The task and the token limits that `new` writes for a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reconciler.core.types.artifact import Model
from reconciler.sizing.fit import choose_gpus
from reconciler.spec.defaults import build_submission
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

# The stress gate sends requests of full length, so the most that is written is what a GPU, or a CPU, answers soon.
GPU_TOKENS, CPU_TOKENS = (14336, 2048), (2048, 128)
_LEAST_INPUT_TOKENS = 1024


def suited_fields(model: Model, fields: Mapping[str, str], settings: Settings) -> tuple[dict[str, Any], str]:
    """The fields to add to a new submission, and a comment on them.

    The limits keep to the model's context, the fleet's limits and defaults, and the GPUs that a short context needs.
    """
    if (shape := model.whole.shape) is None or shape.task in (None, "other"):
        return {}, ""
    task = {"task": shape.task} if shape.task != settings.defaults.get("task", "generate") else {}
    context, limits, usual = shape.context or 2048, settings.limits, settings.defaults.get("generation_params", {})
    most_in, most_out = GPU_TOKENS if settings.uses_gpus else CPU_TOKENS
    if shape.task == "generate":
        most_in, most_out = usual.get("max_input_tokens", most_in), usual.get("max_output_tokens", most_out)
    submission = build_submission("new", {**fields, **task}, settings.defaults)
    context = min(context, int(submission.serving.args.get("max-model-len", context)))
    reply = min(most_out, limits.max_output_tokens or most_out, context // 4) if shape.task == "generate" else 0
    prompt = min(most_in, limits.max_input_tokens or most_in, context - reply)

    def gpus(tokens: int) -> object:
        fit = choose_gpus(_with_limits(submission, tokens, reply), shape, settings)
        return fit.kind, fit.count, fit.problem is None and not (fit.memory and fit.memory.is_tight)

    while prompt > _LEAST_INPUT_TOKENS and gpus(prompt) != gpus(_LEAST_INPUT_TOKENS):
        prompt = max(prompt // 2, _LEAST_INPUT_TOKENS)
    params = {"max_input_tokens": prompt} | ({"max_output_tokens": reply} if reply else {})
    stated = f"The model's context is {shape.context:,} tokens. " if shape.context else ""
    return task | {"generation_params": params}, f"{stated}A longer prompt is cut; overflow: refuse answers 400."


def _with_limits(submission: Submission, prompt: int, reply: int) -> Submission:
    params = replace(submission.generation_params, max_input_tokens=prompt, max_output_tokens=reply)
    return replace(submission, generation_params=params)
