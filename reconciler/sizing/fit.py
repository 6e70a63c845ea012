"""GPU fit: the cheapest GPUs on which vLLM can serve a model, and the flags that it needs there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

from reconciler.sizing.limits import indivisible, unusable
from reconciler.sizing.memory import GIB, Memory, best_memory, packed_bytes
from reconciler.sizing.shape import ModelShape
from reconciler.spec.gpus import specified
from reconciler.spec.settings import GpuKind, Settings
from reconciler.spec.submission import Quantization, Submission

COUNTS = (1, 2, 4, 8, 16, 32, 64)
UNFITTED_SEQUENCES = 32


@dataclass(frozen=True)
class Fit:
    """The kind and number of GPUs chosen for one replica, and how the memory of each is spent.

    `kind` is None if any GPU will do. If `problem` is set, nothing fits and this is the nearest miss.
    """

    kind: str | None
    count: int
    problem: str | None = None
    capability: float | None = None
    memory: Memory | None = None


def choose_gpus(submission: Submission, shape: ModelShape | None, settings: Settings) -> Fit:
    """Chooses the cheapest allowed GPUs that fit the model, or the nearest miss if none does."""
    options = candidates(submission, settings)
    if not options:
        count = submission.serving.gpu_count or 1
        return Fit(submission.serving.gpu, count, indivisible(submission, shape, count))
    fits = (_fit(submission, shape, kind, count) for kind, count in options)
    if found := next((fit for fit in fits if not fit.problem), None):
        return found
    divisible = [option for option in options if not indivisible(submission, shape, option[1])]
    return _fit(submission, shape, *max(divisible or options, key=_memory))


def fit_flags(fit: Fit, shape: ModelShape | None) -> dict[str, int]:
    """The flags that the fit counts on. On a GPU of unknown memory, a hybrid model gets a number that most hold."""
    if fit.memory:
        return fit.memory.flags
    return {"max-num-seqs": UNFITTED_SEQUENCES} if shape and shape.details and shape.details.state_bytes else {}


def candidates(submission: Submission, settings: Settings) -> list[tuple[GpuKind, int]]:
    """The GPU kinds and counts that the submission and the fleet allow, cheapest first.

    A kind whose memory is unknown is left out; `choose_gpus` uses it only if the submission names it.
    """
    serving, cluster = submission.serving, settings.kubernetes
    named = serving.gpu and (cluster.gpu_named(serving.gpu) or GpuKind(serving.gpu, {}, "", None, None, 8, None))
    kinds = [kind for kind in map(specified, [named] if named else cluster.gpus) if kind.memory_gib]
    most = (settings.limits.max_gpus or 2**31) // serving.max_replicas
    options = [
        (kind, count)
        for kind in kinds
        for count in ([serving.gpu_count] if serving.gpu_count else COUNTS)
        if serving.gpu_count or count == 1 or count <= min(kind.max_count, most)
    ]
    if all(kind.price_per_hour is not None for kind in kinds):
        return sorted(options, key=lambda option: ((option[0].price_per_hour or 0) * option[1], option[1]))
    # With no prices, one large GPU is taken to be cheaper than several small ones.
    return sorted(options, key=lambda option: (option[1], _memory(option)))


def what_would_fit(submission: Submission, shape: ModelShape, settings: Settings) -> Iterator[str]:
    """Suggests changes that would make the model fit. Each change is enough by itself."""

    def attempt(changed: Submission, fleet: Settings = settings) -> Fit | None:
        fit = choose_gpus(changed, shape, fleet)
        return None if fit.problem else fit

    serving, params = submission.serving, submission.generation_params
    own_bytes = packed_bytes(shape, submission.quantization)
    recipes = [each for each in get_args(Quantization) if shape.group_size or not each.startswith("int4")]
    # A larger recipe can help too, where a card or a split cannot run this one.
    for quantization in sorted(recipes, key=lambda each: (packed_bytes(shape, each) > own_bytes, each == "none")):
        if shape.quantized == "none" and attempt(replace(submission, quantization=quantization)):
            yield f"in {quantization}" if quantization != "none" else "with quantization: none"
            break
    for flag, value in (("enable-expert-parallel", True), ("dtype", None), ("max-num-seqs", None)):
        args = {name: each for name, each in (serving.args | {flag: value}).items() if each is not None}
        if args != serving.args and attempt(replace(submission, serving=replace(serving, args=args))):
            yield f"with {flag}: true" if value else f"without {flag}"
    if serving.gpu_count and (fit := attempt(replace(submission, serving=replace(serving, gpu_count=None)))):
        yield f"on {fit.count} GPU{'s' * (fit.count > 1)}" + f" ({fit.kind})" * (len(settings.kubernetes.gpus) > 1)
    elif settings.limits.max_gpus and (
        fit := attempt(
            replace(submission, serving=replace(serving, gpu_count=None)),
            replace(settings, limits=replace(settings.limits, max_gpus=None)),
        )
    ):
        yield f"on {fit.count} GPUs, if the fleet's limits.max_gpus is raised"
    # A fit without a kind only means that the fleet lists no GPU to check the model against.
    if serving.gpu and (fit := attempt(replace(submission, serving=replace(serving, gpu=None)))) and fit.kind:
        yield f"on {fit.count} {fit.kind}"
    if params.best_of > 1 and attempt(replace(submission, generation_params=replace(params, best_of=1))):
        yield "with best_of: 1"
    short = replace(serving, args={name: value for name, value in serving.args.items() if name != "max-model-len"})
    for tokens in (2**power for power in range(submission.context.bit_length() - 1, 8, -1)):
        lower = replace(params, max_input_tokens=min(tokens, params.max_input_tokens))
        if attempt(replace(submission, serving=short, generation_params=lower)):
            yield f"with max_input_tokens: {lower.max_input_tokens}" + " and no max-model-len" * (short != serving)
            break


def _memory(option: tuple[GpuKind, int]) -> float:
    return (option[0].memory_gib or 0) * option[1]


def _fit(submission: Submission, shape: ModelShape | None, kind: GpuKind, count: int) -> Fit:
    problem = unusable(submission, shape, kind, count) or indivisible(submission, shape, count)
    memory = best_memory(submission, shape, kind, count) if shape and not problem else None
    if memory and memory.spare < 0:
        where = f"on each of {count} {kind.name}" if count > 1 else f"on one {kind.name}"
        problem = f"{where} it needs {memory.describe()}, and vLLM may use {memory.room / GIB:.1f}"
    return Fit(kind.name, count, problem, kind.compute_capability, memory)
