"""A fleet's settings with every default filled in. Defaults and descriptions are in `schemas/settings.json`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from reconciler.lanes import DEFAULT_MEMORY_MIB

Event = Literal["deployed", "failed", "unhealthy", "recovered", "stopped", "progress"]


@dataclass(frozen=True)
class GitSettings:
    """The source and status branches, and the author of the controller's commits."""

    branch: str | None
    status_branch: str
    author_name: str
    author_email: str


@dataclass(frozen=True)
class StoreSettings:
    """Where artifacts are stored, and the other stores that they may be copied from."""

    url: str | None
    reuse_from: tuple[str, ...] = ()


@dataclass(frozen=True)
class GpuKind:
    """A type of GPU that the cluster offers, and how a pod requests it."""

    name: str
    node_selector: dict[str, str]
    resource: str
    memory_gib: float | None
    compute_capability: float | None
    max_count: int
    price_per_hour: float | None


@dataclass(frozen=True)
class Images:
    """The container images of jobs, of model servers, and of the download before a Deployment's server."""

    job: str
    vllm: str
    fetch: str | None = None


@dataclass(frozen=True)
class Secrets:
    """The names of the Kubernetes Secrets with credentials for S3 and the Hub."""

    s3: str | None
    hub: str | None


@dataclass(frozen=True)
class JobResources:
    """The resources of a pack job's pod."""

    gpu: bool
    cpu: float
    memory_gib: int | None
    memory_limit_gib: int | None


@dataclass(frozen=True)
class ServerSettings:
    """The CPU and memory that a model server requests for each of its GPUs, its further flags, and how it stops."""

    cpu: float
    memory_gib: int | None
    args: dict[str, bool | int | float | str] = field(default_factory=dict)
    shutdown_seconds: int = 0
    adapter_disk_gib: int = 10


@dataclass(frozen=True)
class KedaSettings:
    """Where KEDA reads a server's load, and how much of it one replica should have."""

    prometheus_url: str | None = None
    target_requests: int = 1


@dataclass(frozen=True)
class KubernetesSettings:
    """Where and with what resources the Kubernetes backend runs jobs and workloads."""

    namespace: str
    gpus: tuple[GpuKind, ...]
    gpu_budget: int | None
    images: Images
    service_account: str | None
    secrets: Secrets
    job: JobResources
    server: ServerSettings
    workload: Literal["inferenceservice", "deployment"] = "inferenceservice"
    autoscaler: Literal["hpa", "keda"] = "hpa"
    keda: KedaSettings = KedaSettings()

    def gpu_named(self, name: str) -> GpuKind | None:
        """Finds a GPU kind by name, ignoring letter case and treating dashes as spaces, as in a node's label."""
        return next((kind for kind in self.gpus if _normalized(kind.name) == _normalized(name)), None)


def _normalized(name: str) -> str:
    return name.lower().replace("-", " ")


@dataclass(frozen=True)
class ModelSettings:
    """Where models are looked up, which are allowed, and where quantized models are published."""

    folders: tuple[str, ...]
    allow: tuple[str, ...]
    publish_to: str | None


@dataclass(frozen=True)
class PinnedFile:
    """A file's location, and the SHA-256 that its content must have."""

    url: str | None
    sha256: str | None


@dataclass(frozen=True)
class PackingSettings:
    """Which packer quantizes weights, the text that it calibrates on, and the memory that streaming may use."""

    packer: Literal["auto", "llmcompressor"]
    calibration: PinnedFile
    memory_mib: int = DEFAULT_MEMORY_MIB


@dataclass(frozen=True)
class Limits:
    """The most that one submission may ask for. None means no limit."""

    max_gpus: int | None
    max_replicas: int | None
    max_input_tokens: int | None
    max_output_tokens: int | None
    max_best_of: int | None
    max_parameters: int | None


@dataclass(frozen=True)
class Deadlines:
    """How many seconds each stage may take."""

    resolve: float
    pack: float
    deploy: float
    gate: float
    measure: float


@dataclass(frozen=True)
class LoopSettings:
    """The controller's concurrency, retries and timing."""

    max_jobs: int
    max_rollouts: int
    retries: int
    backoff_seconds: float
    poll_seconds: float
    drain_seconds: float
    deadline_seconds: Deadlines


@dataclass(frozen=True)
class MonitorSettings:
    """How workloads that serve are probed, and when they are restarted."""

    interval_seconds: float | None
    timeout_seconds: float
    failures: int
    restarts: int


@dataclass(frozen=True)
class SafetySettings:
    """Which classifier computes safety scores, and on which conversations."""

    scorer: str | None
    safe_labels: tuple[str, ...]
    zero_shot: str | None
    samples: int
    conversations: PinnedFile


@dataclass(frozen=True)
class ProfilerSettings:
    """The bounds of a profile's sweep over batch sizes."""

    max_latency_seconds: float
    max_batch_size: int
    samples: int


@dataclass(frozen=True)
class Eligibility:
    """The conditions that a submission must meet to get a rank on the leaderboard."""

    min_battles: int
    max_input_tokens: int | None
    max_output_tokens: int | None
    best_of: int | None
    max_parameters: int | None
    min_family_friendly_score: float | None


@dataclass(frozen=True)
class RetireSettings:
    """When submissions that lose on votes are stopped and torn down, and which are exempt."""

    after_battles: int | None
    after_days: float | None
    teardown_after_days: float | None
    keep_best: int
    protected: tuple[str, ...]

    @property
    def is_on(self) -> bool:
        return self.after_battles is not None or self.after_days is not None


@dataclass(frozen=True)
class ArenaSettings:
    """The battles database, the rating scale, and the rules for ranking and retirement."""

    database: str | None
    store_conversations: bool
    anchor: str | None
    anchor_rating: float
    record_interval_seconds: float
    accept_lost_battles: bool
    eligibility: Eligibility
    retire: RetireSettings


@dataclass(frozen=True)
class PruneSettings:
    """The override for the guard against mass deletion."""

    allow: str | None


@dataclass(frozen=True)
class SlackSettings:
    """Which events are posted to Slack."""

    events: tuple[Event, ...]


@dataclass(frozen=True)
class GitHubSettings:
    """The GitHub repository that gets commit statuses."""

    repository: str | None
    comments: bool = True


@dataclass(frozen=True)
class NotifySettings:
    """Where the controller reports events."""

    slack: SlackSettings
    github: GitHubSettings
    kubernetes_events: bool


@dataclass(frozen=True)
class Settings:
    """The contents of `reconciler.yaml`."""

    name: str | None
    backend: str
    suspend: bool
    git: GitSettings
    store: StoreSettings
    kubernetes: KubernetesSettings
    models: ModelSettings
    packing: PackingSettings
    defaults: dict[str, Any]
    limits: Limits
    loop: LoopSettings
    monitor: MonitorSettings
    safety: SafetySettings
    profiler: ProfilerSettings
    arena: ArenaSettings
    prune: PruneSettings
    notify: NotifySettings

    @property
    def cluster(self) -> KubernetesSettings | None:
        """The `kubernetes` section if the fleet runs on a cluster, and otherwise None.

        A fleet that runs elsewhere may have the section too, for `render` and GPU fit, but no budget or namespace.
        """
        return self.kubernetes if self.backend == "kubernetes" else None

    @property
    def uses_gpus(self) -> bool:
        """Whether submissions are checked against vLLM on a GPU, and not only against the CPU engine."""
        return self.cluster is not None or bool(self.kubernetes.gpus)
