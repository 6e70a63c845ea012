"""Whether a submission suits its model. `validate --online` and the loop both ask here."""

from collections.abc import Iterator

from reconciler.core.types.artifact import Model
from reconciler.sizing.fit import FP8_CAPABILITY, choose_gpus, what_would_fit
from reconciler.sizing.shape import ModelShape
from reconciler.spec.fleet import printable
from reconciler.spec.loading.rules import Breach
from reconciler.spec.loading.wording import Field
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

_TOKENS: tuple[Field, ...] = (("generation_params", "max_input_tokens"), ("generation_params", "max_output_tokens"))
_GPUS: tuple[Field, ...] = (("serving", "gpu_count"), ("serving", "gpu"), ("quantization",))


def objections(submission: Submission, model: Model, settings: Settings) -> Iterator[Breach]:
    if (limit := settings.limits.max_parameters) and model.num_parameters > limit:
        message = f"{model.repo} has {model.num_parameters:,} parameters, over the fleet's limits.max_parameters"
        yield _error("ModelTooLarge", f"{message} of {limit:,}; submit a smaller model", ("model_repo",))
    if (anatomy := model.anatomy) is None:
        return
    yield from _task(submission, model, anatomy)
    if anatomy.task not in (None, submission.task):
        return  # the rest depends on the task
    yield from _quantization(submission, model.repo, anatomy)
    if anatomy.context and submission.context > anatomy.context:
        own = submission.context != submission.tokens
        asked = (
            "max-model-len" if own else "max_input_tokens" + " plus max_output_tokens" * (submission.task == "generate")
        )
        message = f"{asked} is {submission.context}, and the context of {model.repo} is {anatomy.context}"
        fields = (("serving", "args", "max-model-len"),) if own else _TOKENS
        yield _error("ContextTooLong", f"{message}; lower it by {submission.context - anatomy.context}", *fields)
    yield from _gpus(submission, anatomy, settings)


def _task(submission: Submission, model: Model, anatomy: ModelShape) -> Iterator[Breach]:
    what = f"{model.repo} is a {printable(model.architecture or '')[:100]}"
    if anatomy.task == "other":
        advice = "submit a decoder that generates text (...ForCausalLM) or a classifier (...ForSequenceClassification)"
        yield _error("WrongTask", f"{what}, which cannot be served; {advice}", ("model_repo",))
    elif anatomy.task and anatomy.task != submission.task:
        yield _error("WrongTask", f"{what}, which does not {submission.task}; set task: {anatomy.task}", ("task",))
    elif submission.task == "generate" and submission.formatter is None and not anatomy.has_chat_template:
        message = f"{model.repo} has no chat template; add one to its tokenizer, or give this submission a formatter"
        yield _error("NoChatTemplate", message, ("formatter",))


def _quantization(submission: Submission, repo: str, anatomy: ModelShape) -> Iterator[Breach]:
    wanted, present = submission.quantization, printable(anatomy.quantized)
    if wanted in ("none", present) or wanted.startswith(f"{present}-"):
        return
    if present != "none":
        message = f"{repo} is already quantized ({present}) and cannot become {wanted}; set quantization: none"
        yield _error("AlreadyQuantized", message, ("quantization",))
    elif not anatomy.linear_values:
        message = f"{repo} has no linear layer that {wanted} can quantize; set quantization: none"
        yield _error("NothingQuantized", message, ("quantization",))
    elif wanted.startswith("int4") and anatomy.group_size is None:
        message = f"the layers of {repo} do not divide into the groups that {wanted} needs; use fp8 or int8"
        yield _error("NoGroupSize", message, ("quantization",))


def _gpus(submission: Submission, anatomy: ModelShape, settings: Settings) -> Iterator[Breach]:
    fit = choose_gpus(submission, anatomy, settings)
    if fit.problem:
        ways = ", or ".join(what_would_fit(submission, anatomy, settings))
        advice = f"it fits {ways}" if ways else "change serving.gpu_count, or submit a smaller model"
        yield _error("DoesNotFit", f"the model does not fit: {fit.problem}; {advice}", *_GPUS)
    elif "fp8" in (submission.quantization, anatomy.quantized) and (fit.capability or FP8_CAPABILITY) < FP8_CAPABILITY:
        message = f"the {fit.kind} computes in 16 bits, so fp8 saves memory there and little time"
        yield Breach((("quantization",),), f"{message}; FP8 needs compute capability {FP8_CAPABILITY}", "warning")


def _error(reason: str, message: str, *fields: Field) -> Breach:
    return Breach(fields, message, "error", reason)
