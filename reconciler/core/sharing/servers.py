"""Describes a shared server as a submission of its own, so that the planners render it like any other.

That submission has nothing of the files that share the server but what they have in common. So each of them arrives at
the same manifest, and at the same name.
"""

from dataclasses import replace
from functools import lru_cache

from reconciler.core.digests import digest
from reconciler.core.names import shared_owner
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Capacity, Sharing
from reconciler.sizing.fit import choose_gpus
from reconciler.spec.defaults import build_submission
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

# The values that vLLM takes for --max-lora-rank, from its default up.
RANKS = (16, 32, 64, 128, 256, 320, 512)
# So many different adapters are in one batch, and so many wait in the server's memory.
MAX_LORAS, MAX_CPU_LORAS = 8, 32
MIN_CONTEXT = 4096


def shares(submission: Submission, model: Model) -> bool:
    return submission.serving.share or model.base is not None


def with_adapter_flags(submission: Submission, rank: int) -> Submission:
    """The submission with the flags of a server that takes adapters of up to `rank`. At 0, it is left as it is."""
    if not rank:
        return submission
    flags = {
        "enable-lora": True,
        "max-lora-rank": _offered_rank(rank),
        "max-loras": MAX_LORAS,
        "max-cpu-loras": MAX_CPU_LORAS,
    }
    return replace(submission, serving=replace(submission.serving, args=submission.serving.args | flags))


def least_sharing(submission: Submission, model: Model, weights: str, settings: Settings) -> Sharing:
    """The submission's pool, and the capacity that it would be given alone. `weights` is what the server loads.

    The context is rounded up where the same GPUs hold that, so that a small edit, or a newcomer, needs no new server.
    """
    exact = Capacity(model.rank and _offered_rank(model.rank), submission.context)
    server = server_of(submission, model, exact, settings)
    serving, shape = server.serving, model.whole.shape
    flags = {name: value for name, value in submission.serving.args.items() if name != "max-model-len"}
    pool = digest(weights, submission.task, serving.gpu, serving.gpu_count, flags, serving.takes_adapters)
    if submission.task == "generate" and shape and shape.context:
        rounded = min(max(MIN_CONTEXT, 1 << (exact.context - 1).bit_length()), shape.context)
        if fits(submission, model, roomy := replace(exact, context=max(rounded, exact.context)), settings):
            return Sharing(pool, roomy)
    return Sharing(pool, exact)


def fits(submission: Submission, model: Model, capacity: Capacity, settings: Settings) -> bool:
    """Whether the submission's GPUs hold a server of this capacity."""
    return not choose_gpus(server_of(submission, model, capacity, settings), model.whole.shape, settings).problem


def server_of(submission: Submission, model: Model, capacity: Capacity, settings: Settings) -> Submission:
    """The shared server, on the GPUs that the submission would get alone, and with its replica bounds."""
    own, blank = submission.serving, _blank(model.whole.repo)
    kind, count = None, own.gpu_count or 1
    if settings.cluster:
        fit = choose_gpus(with_adapter_flags(submission, model.rank), model.whole.shape, settings)
        kind, count = fit.kind, fit.count
    serving = replace(
        blank.serving,
        gpu=kind,
        gpu_count=count,
        replicas=own.replicas or 1,
        max_replicas=own.max_replicas,
        args=own.args | {"max-model-len": capacity.context},
    )
    limits = replace(blank.generation_params, max_input_tokens=capacity.context, max_output_tokens=0)
    server = replace(
        blank, task=submission.task, quantization=submission.quantization, generation_params=limits, serving=serving
    )
    return with_adapter_flags(server, capacity.rank)


def _offered_rank(rank: int) -> int:
    return next((each for each in RANKS if each >= rank), RANKS[-1])


@lru_cache(maxsize=1024)
def _blank(repo: str) -> Submission:
    return build_submission(shared_owner(repo), {"model_repo": repo})
