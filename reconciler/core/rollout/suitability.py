"""Whether a submission suits its model. `validate --online` and the loop both ask here."""

from collections.abc import Iterator

from reconciler.core.sharing.servers import with_adapter_flags
from reconciler.core.types.artifact import Model
from reconciler.sizing.fit import choose_gpus, what_would_fit
from reconciler.sizing.limits import FP8_CAPABILITY, falls_back_to_float32
from reconciler.sizing.memory import GIB
from reconciler.sizing.shape import ModelShape
from reconciler.sizing.support import lacks_lora, unsupported
from reconciler.spec.fleet import printable
from reconciler.spec.loading.rules import Violation, not_allowed
from reconciler.spec.loading.wording import Field
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

_TOKENS: tuple[Field, ...] = (("generation_params", "max_input_tokens"), ("generation_params", "max_output_tokens"))
_GPUS: tuple[Field, ...] = (("serving", "gpu_count"), ("serving", "gpu"), ("quantization",))


def objections(submission: Submission, model: Model, settings: Settings) -> Iterator[Violation]:
    """An adapter is judged by its base, on a server with room for adapters of its rank."""
    if model.base is None:
        yield from _of_whole(submission, model, settings)
    elif refusals := list(_of_base(submission, model.base, settings)):
        yield from refusals
    else:
        yield from _of_whole(with_adapter_flags(submission, model.rank), model.base, settings)


def _of_base(submission: Submission, base: Model, settings: Settings) -> Iterator[Violation]:
    if message := not_allowed(base.repo, settings):
        yield _error("InvalidSubmission", f"its base {message}", ("base_repo",))
    merge = "merge the adapter into it with merge_and_unload(), and submit the result"
    if base.shape and base.shape.task not in (None, "generate"):
        message = f"only adapters of models that generate are served, and {base.repo} does not; {merge}"
        yield _error("UnsupportedAdapter", message, ("model_repo",))
    elif submission.task != "generate":
        yield _error("WrongTask", f"an adapter cannot {submission.task}; set task: generate", ("task",))
    elif lacking := lacks_lora(base.architecture, settings):
        yield _error("UnsupportedAdapter", f"{base.repo}: {lacking}; {merge}", ("model_repo",))


def _of_whole(submission: Submission, model: Model, settings: Settings) -> Iterator[Violation]:
    if (limit := settings.limits.max_parameters) and model.num_parameters > limit:
        message = f"{model.repo} has {model.num_parameters:,} parameters, over the fleet's limits.max_parameters"
        yield _error("ModelTooLarge", f"{message} of {limit:,}; submit a smaller model", ("model_repo",))
    if (shape := model.shape) is None:
        return
    yield from _task(submission, model, shape)
    if shape.task not in (None, submission.task):
        return  # the rest depends on the task
    if lacking := unsupported(model.architecture, shape, settings):
        severity, message = lacking
        yield Violation((("model_repo",),), printable(f"{model.repo}: {message}"), severity, "UnsupportedModel")
    yield from _quantization(submission, model.repo, shape)
    if shape.context and submission.context > shape.context:
        own = submission.context != submission.tokens
        asked = (
            "max-model-len" if own else "max_input_tokens" + " plus max_output_tokens" * (submission.task == "generate")
        )
        message = f"{asked} is {submission.context}, and the context of {model.repo} is {shape.context}"
        fields = (("serving", "args", "max-model-len"),) if own else _TOKENS
        yield _error("ContextTooLong", f"{message}; lower it by {submission.context - shape.context}", *fields)
    yield from _gpus(submission, shape, settings)


def _task(submission: Submission, model: Model, shape: ModelShape) -> Iterator[Violation]:
    what = f"{model.repo} is a {printable(model.architecture or '')[:100]}"
    if shape.task == "other":
        advice = "submit a decoder (...ForCausalLM), a classifier (...ForSequenceClassification) or an embedding model"
        yield _error("WrongTask", f"{what}, which cannot be served; {advice}", ("model_repo",))
    elif shape.task and shape.task != submission.task:
        yield _error("WrongTask", f"{what}, which does not {submission.task}; set task: {shape.task}", ("task",))
    elif submission.task == "generate" and submission.formatter is None and not shape.has_chat_template:
        message = f"{model.repo} has no chat template; add one to its tokenizer, or give this submission a formatter"
        yield _error("NoChatTemplate", message, ("formatter",))


def _quantization(submission: Submission, repo: str, shape: ModelShape) -> Iterator[Violation]:
    wanted, present = submission.quantization, printable(shape.quantized)
    if wanted in ("none", present) or wanted.startswith(f"{present}-"):
        return
    if present != "none":
        message = f"{repo} is already quantized ({present}) and cannot become {wanted}; set quantization: none"
        yield _error("AlreadyQuantized", message, ("quantization",))
    elif not shape.linear_values:
        message = f"{repo} has no linear layer that {wanted} can quantize; set quantization: none"
        yield _error("NothingQuantized", message, ("quantization",))
    elif wanted.startswith("int4") and shape.group_size is None:
        message = f"the layers of {repo} do not divide into the groups that {wanted} needs; use fp8 or int8"
        yield _error("NoGroupSize", message, ("quantization",))


def _gpus(submission: Submission, shape: ModelShape, settings: Settings) -> Iterator[Violation]:
    fit = choose_gpus(submission, shape, settings)
    if fit.problem:
        ways = ", or ".join(what_would_fit(submission, shape, settings))
        advice = f"it fits {ways}" if ways else "change serving.gpu_count, or submit a smaller model"
        yield _error("DoesNotFit", f"the model does not fit: {fit.problem}; {advice}", *_GPUS)
        return
    if "fp8" in (submission.quantization, shape.quantized) and (fit.capability or FP8_CAPABILITY) < FP8_CAPABILITY:
        message = f"the {fit.kind} computes in 16 bits, so fp8 saves memory there and little time"
        yield Violation((("quantization",),), f"{message}; FP8 needs compute capability {FP8_CAPABILITY}", "warning")
    if falls_back_to_float32(submission, shape, fit.capability):
        message = (
            f"the {fit.kind} has no bfloat16 and vLLM refuses this family in float16, so it runs in float32, "
            "with twice the memory and a fraction of the speed; choose a GPU of compute capability 8.0 or more"
        )
        yield Violation(_GPUS, message, "warning")
    if fit.memory and fit.memory.is_tight:
        message = (
            f"the fit on {fit.count} {fit.kind} is tight: it needs {fit.memory.describe()} of the "
            f"{fit.memory.room / GIB:.1f} that vLLM may use, and holds {fit.memory.capacity}; "
            "quantize it, shorten its context, or give it more GPUs"
        )
        yield Violation(_GPUS, message, "warning")


def _error(reason: str, message: str, *fields: Field) -> Violation:
    return Violation(fields, message, "error", reason)
