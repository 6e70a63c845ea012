"""A submission with every default filled in. Defaults and descriptions are in `schemas/submission.json`."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import UNSET, UnsetType

Quantization = Literal["none", "fp8", "int8", "int4", "int4-gptq"]
Task = Literal["generate", "classify", "embed"]
CALIBRATED = "int4-gptq"
# The recipes that need no more of a model than a few rows at a time.
STREAMED = ("fp8", "int8", "int4")
# As `chat_template_kwargs`, these would replace the template or the conversation.
RESERVED_TEMPLATE_VARIABLES = frozenset({"chat_template", "tokenize", "messages", "conversation"})


@dataclass(frozen=True)
class GenerationParams:
    """The sampling parameters and token limits of a submission's requests."""

    temperature: float
    top_p: float
    min_p: float
    top_k: int
    presence_penalty: float
    frequency_penalty: float
    stopping_words: tuple[str, ...]
    max_input_tokens: int
    max_output_tokens: int
    best_of: int
    overflow: Literal["truncate", "refuse"] = "truncate"
    repetition_penalty: float = 1.0
    chat_template_kwargs: dict[str, bool | int | float | str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Formatter:
    """The templates that turn a conversation into a prompt, in place of the model's chat template."""

    memory_template: str
    prompt_template: str
    bot_template: str
    user_template: str
    response_template: str
    truncate_by_message: bool


@dataclass(frozen=True)
class Serving:
    """A workload's GPUs, replicas, rollout strategy and vLLM arguments."""

    gpu: str | None
    gpu_count: int | None
    replicas: int
    max_replicas: int
    rollout: Literal["surge", "replace"]
    args: dict[str, bool | int | float | str]
    standby_seconds: float = 0
    share: bool = False
    idle_seconds: float = 900

    @property
    def may_sleep(self) -> bool:
        return self.replicas == 0

    @property
    def takes_adapters(self) -> bool:
        """Whether this describes the server of a base model's adapters. No file can set the flag."""
        return "enable-lora" in self.args


@dataclass(frozen=True)
class StressGate:
    """The load that a new workload must handle before it gets traffic."""

    requests: int
    concurrency: int
    max_failed: int
    max_p50_seconds: float | None
    max_p99_seconds: float | None
    rounds: int
    timeout_seconds: float


@dataclass(frozen=True)
class FidelityGate:
    """Limits on perplexity, either absolute or as a ratio to a baseline submission."""

    max_perplexity: float | None
    baseline: str | None
    max_ratio: float | None


@dataclass(frozen=True)
class SafetyGate:
    """The safety score that a new workload must reach."""

    min_score: float | None


@dataclass(frozen=True)
class EmbeddingGate:
    """The share of paraphrases that an embedding model must tell from unrelated sentences."""

    min_score: float | None = None


@dataclass(frozen=True)
class EvalGate:
    """The set of cases that a new revision is asked. The loader adds the set's `digest`, so that its edits count."""

    cases: str | None = None
    min_score: float | None = None
    baseline: str | None = None
    digest: str | UnsetType = UNSET


@dataclass(frozen=True)
class Gates:
    """The checks that a new workload must pass before it gets traffic."""

    stress: StressGate
    fidelity: FidelityGate
    safety: SafetyGate
    embedding: EmbeddingGate = EmbeddingGate()
    eval: EvalGate = EvalGate()


@dataclass(frozen=True)
class Submission:
    """The desired state of one model, from its file in `submissions`."""

    id: str
    model_repo: str
    revision: str | None
    developer_uid: str | None
    model_name: str
    task: Task
    quantization: Quantization
    state: Literal["active", "inactive", "torndown"]
    suspend: bool
    redeploy: int
    generation_params: GenerationParams
    formatter: Formatter | None
    reward_model: str | None
    reward_formatter: Formatter | None
    serving: Serving
    gates: Gates
    profile: bool
    base_repo: str | None = None
    base_revision: str | None = None

    @property
    def tokens(self) -> int:
        """The number of tokens in the longest request, including the reply if the model generates one."""
        params = self.generation_params
        return params.max_input_tokens + params.max_output_tokens * (self.task == "generate")

    @property
    def context(self) -> int:
        """The context length to serve: `max-model-len` if the submission sets it, otherwise `tokens`."""
        return int(self.serving.args.get("max-model-len", self.tokens))
