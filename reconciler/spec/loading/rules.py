"""Validation rules for submissions and settings that a JSON schema cannot express."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from reconciler.spec.defaults import RESERVED_ID, schema
from reconciler.spec.fleet import Severity
from reconciler.spec.gpus import specified
from reconciler.spec.loading.wording import Field, quoted, suggestion
from reconciler.spec.settings import Settings
from reconciler.spec.submission import CALIBRATED, RESERVED_TEMPLATE_VARIABLES, Formatter, Submission

_S3_URL = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/.*)?")
_PASSWORD = re.compile(r"^postgres\w*://[^/@]*:[^@]*@|[?&]password=")
_LORA_FLAGS = (
    *("enable-lora", "no-enable-lora", "max-lora-rank", "max-loras", "max-cpu-loras"),
    *("lora-modules", "lora-target-modules"),
)
_OWN_FLAGS = dict.fromkeys(("model", "host", "port", "served-model-name", "runner"), "the loop sets it") | {
    "api-key": "the gates and the gateway send no key; use a NetworkPolicy",
    "tensor-parallel-size": "it follows serving.gpu_count",
    "shutdown-timeout": "use kubernetes.server.shutdown_seconds",
    **dict.fromkeys(_LORA_FLAGS, "the loop sets up LoRA on the servers of adapters"),
}
_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)


@dataclass(frozen=True)
class Violation:
    """A violation of a rule, not yet tied to a position in a file.

    `fields` are the fields involved, with the one to blame first.
    """

    fields: tuple[Field, ...]
    message: str
    severity: Severity = "error"
    reason: str = "InvalidSubmission"

    def of_base(self) -> "Violation":
        """The same violation, with a note that the limit comes from the base branch."""
        return replace(self, message=f"{self.message} (the base branch's limits apply; change them separately)")


def violations(submission: Submission) -> Iterator[Violation]:
    """Checks a submission's fields against each other."""
    sampling, serving = submission.generation_params, submission.serving
    if sampling.temperature == 0 and sampling.best_of > 1:
        yield Violation(
            (("generation_params", "best_of"), ("generation_params", "temperature")),
            f"best_of is {sampling.best_of}, but at temperature 0 all candidates are the same and vLLM refuses "
            "the request; raise temperature or set best_of to 1",
        )
    if serving.max_replicas < serving.replicas:
        yield Violation(
            (("serving", "max_replicas"), ("serving", "replicas")),
            f"max_replicas ({serving.max_replicas}) is below replicas ({serving.replicas}); raise it or leave it out",
        )
    if (length := submission.context) < (needed := submission.tokens):
        yield Violation(
            (
                ("serving", "args", "max-model-len"),
                ("generation_params", "max_input_tokens"),
                ("generation_params", "max_output_tokens"),
            ),
            f"max-model-len ({length}) is below max_input_tokens plus max_output_tokens ({needed}); "
            "raise it or lower them",
        )
    for section in ("formatter", "reward_formatter"):
        if formatter := getattr(submission, section):
            yield from _placeholders(formatter, section)
    if serving.args.get("enable-auto-tool-choice") and "tool-call-parser" not in serving.args:
        message = "vLLM does not start with enable-auto-tool-choice and no tool-call-parser; add one, such as hermes"
        yield Violation((("serving", "args", "enable-auto-tool-choice"),), message)
    if submission.formatter and sampling.chat_template_kwargs and submission.task == "generate":
        message = "chat_template_kwargs has no effect, since the formatter takes the place of the chat template"
        yield Violation((("generation_params", "chat_template_kwargs"), ("formatter",)), message, "warning")
    for name in sampling.chat_template_kwargs.keys() & RESERVED_TEMPLATE_VARIABLES:
        yield Violation(
            (("generation_params", "chat_template_kwargs", name),), f"{name} is the server's to set; remove it"
        )
    if serving.standby_seconds and serving.rollout == "replace":
        message = "rollout: replace stops the old workload first, so standby_seconds keeps no old weights warm"
        yield Violation((("serving", "standby_seconds"), ("serving", "rollout")), message, "warning")
    # Reported only where the field is written. The defaults, which have no id, may set it for the files that sleep.
    if submission.id and not serving.may_sleep:
        message = "idle_seconds has no effect, since only a workload with replicas: 0 sleeps; set that, or remove it"
        yield Violation((("serving", "idle_seconds"),), message, "warning")
    if submission.task != "generate":
        of_replies = {
            ("generation_params", "best_of"): sampling.best_of > 1,
            ("reward_model",): submission.reward_model,
            ("gates", "fidelity", "baseline"): submission.gates.fidelity.baseline,
            ("gates", "eval", "cases"): submission.gates.eval.cases,
            ("gates", "safety", "min_score"): submission.gates.safety.min_score is not None,
        }
        for field in filter(of_replies.get, of_replies):
            yield Violation(
                (field, ("task",)), f"{field[-1]} is for models that write replies, not for task: {submission.task}"
            )


def fleet_violations(submission: Submission, settings: Settings) -> Iterator[Violation]:
    """Checks a submission against the fleet's settings.

    Only active submissions are checked, so these rules never block taking a submission down.
    """
    if submission.state != "active":
        return
    yield from limit_violations(submission, settings)
    if submission.gates.safety.min_score is not None and submission.task == "generate" and not settings.safety.scorer:
        message = "min_score needs a judge, and the fleet names none in safety.scorer; remove it"
        yield Violation((("gates", "safety", "min_score"),), message)
    if submission.quantization == CALIBRATED and not settings.packing.calibration.url:
        message = f"{CALIBRATED} needs a text, and the fleet names none in packing.calibration; use int4"
        yield Violation((("quantization",),), message)
    if (
        settings.cluster
        and settings.cluster.autoscaler == "hpa"
        and submission.serving.max_replicas > submission.serving.replicas
    ):
        message = (
            "max_replicas will follow CPU, which says little of a GPU's load, and needs metrics-server; "
            "to follow vLLM's requests, the fleet needs kubernetes.autoscaler: keda"
        )
        yield Violation((("serving", "max_replicas"),), message, "warning")
    if submission.serving.args.get("block-size") == 8:
        message = "vLLM's attention kernels need a block-size that 16 divides, and do not start with 8; remove it"
        yield Violation((("serving", "args", "block-size"),), message, "error" if settings.uses_gpus else "warning")
    kinds, wanted = [kind.name for kind in settings.kubernetes.gpus], submission.serving.gpu
    if wanted and kinds and not settings.kubernetes.gpu_named(wanted):
        hint = suggestion(wanted, kinds) or f"; it has {', '.join(kinds)}"
        yield Violation((("serving", "gpu"),), f"the fleet has no GPU of the kind {quoted(wanted)}{hint}")


def limit_violations(submission: Submission, settings: Settings) -> Iterator[Violation]:
    """Checks a submission against the fleet's `models.allow` and `limits`."""
    for field, repo in (("model_repo", submission.model_repo), ("base_repo", submission.base_repo)):
        if repo and (message := not_allowed(repo, settings)):
            yield Violation(((field,),), message)
    sampling, serving, limits = submission.generation_params, submission.serving, settings.limits
    replicas: tuple[Field, ...] = (("serving", "max_replicas"), ("serving", "replicas"))
    asked: dict[str, tuple[int, tuple[Field, ...]]] = {
        "gpus": ((serving.gpu_count or 1) * serving.max_replicas, (("serving", "gpu_count"), *replicas)),
        "replicas": (serving.max_replicas, replicas),
        "input_tokens": (sampling.max_input_tokens, (("generation_params", "max_input_tokens"),)),
        "output_tokens": (sampling.max_output_tokens, (("generation_params", "max_output_tokens"),)),
        "best_of": (sampling.best_of, (("generation_params", "best_of"),)),
    }
    for name, (value, fields) in asked.items():
        if (limit := getattr(limits, f"max_{name}")) and value > limit:
            what = "gpu_count times max_replicas" if name == "gpus" else fields[0][-1]
            message = f"{what} is {value}, over the fleet's limits.max_{name} of {limit}; set it to {limit} or less"
            yield Violation(fields, message)


def not_allowed(repo: str, settings: Settings) -> str | None:
    """Why the fleet's `models.allow` refuses a model, if it does."""
    allowed = settings.models.allow
    if any(fnmatchcase(repo.lower(), pattern.lower()) for pattern in allowed):
        return None
    listed = ", ".join(map(quoted, allowed[:10])) + ", ..." * (len(allowed) > 10) or "nothing"
    return f"{repo} is not among the fleet's models.allow ({listed}); choose another, or ask the fleet's owners"


def settings_violations(settings: Settings) -> Iterator[Violation]:
    """Checks the fields of the settings against each other."""
    url, cluster = settings.store.url or "", settings.kubernetes
    if "://" in url and not _S3_URL.fullmatch(url):
        message = "store.url must be a folder or s3://bucket/prefix, the bucket 3 to 63 lower-case letters, digits, "
        yield Violation((("store", "url"),), f"{message}dots and dashes; an endpoint goes in AWS_ENDPOINT_URL")
    elif settings.cluster and "://" not in url:
        message = "pods cannot share a folder, so the kubernetes backend needs store.url: s3://bucket/prefix"
        yield Violation((("store", "url"), ("backend",)), message)
    for field, places in (
        (("models", "folders"), settings.models.folders),
        (("store", "reuse_from"), settings.store.reuse_from),
    ):
        for index, place in enumerate(places):
            if "://" in place and not _S3_URL.fullmatch(place):
                yield Violation(
                    ((*field, index),), f"{quoted(place.rpartition('@')[2])} is neither a folder nor s3://bucket/prefix"
                )
    if settings.cluster and settings.name is None:
        message = "the kubernetes backend needs a name, which marks what this fleet owns; add one that no other has"
        yield Violation((("name",), ("backend",)), message)
    for index, kind in enumerate(cluster.gpus):
        if cluster.gpu_named(kind.name) is not kind:
            yield Violation(
                (("kubernetes", "gpus", index),), f"the GPU kind {quoted(kind.name)} is given twice; keep one"
            )
        elif not specified(kind).memory_gib:
            message = f"the memory of {quoted(kind.name)} is not known, so no model is fitted to it; add memory_gib"
            yield Violation((("kubernetes", "gpus", index),), message, "warning")
    for section, name in (("packing", "calibration"), ("safety", "conversations")):
        file = getattr(getattr(settings, section), name)
        if file.url and not file.sha256:
            message = f"{name} needs its sha256 too, so that a change of the file is a change in git"
            yield Violation(((section, name, "url"),), message)
        elif file.url and settings.cluster and not file.url.startswith(("s3://", "/")):
            message = "a pod cannot read the fleet's folder; upload the file and give s3://bucket/key"
            yield Violation(((section, name, "url"),), message)
    if _PASSWORD.search(settings.arena.database or ""):
        message = "a password does not belong in git; take it out of the URL and put it in PGPASSWORD"
        yield Violation((("arena", "database"),), message)
    if settings.defaults.get("reward_model") == RESERVED_ID:
        yield Violation((("defaults", "reward_model"),), "this is what default stands for; give a submission's id")
    if (limit := cluster.job.memory_limit_gib) and limit < (cluster.job.memory_gib or 0):
        message = f"memory_limit_gib ({limit}) is below memory_gib ({cluster.job.memory_gib}); raise it"
        yield Violation((("kubernetes", "job", "memory_limit_gib"),), message)
    if cluster.autoscaler == "keda" and not cluster.keda.prometheus_url:
        message = "KEDA reads the servers' load from Prometheus; give its address in kubernetes.keda.prometheus_url"
        yield Violation((("kubernetes", "autoscaler"),), message)
    yield from _server_flags(cluster.server.args)


def _server_flags(flags: Iterable[str]) -> Iterator[Violation]:
    of_submissions = schema("submission")["properties"]["serving"]["properties"]["args"]["properties"]
    for flag in flags:
        field, name = ("kubernetes", "server", "args", flag), flag.lstrip("-").replace("_", "-")
        if name.removeprefix("no-") in of_submissions:
            yield Violation((field,), f"{name} is a flag of submissions; set it in defaults.serving.args")
        elif name in _OWN_FLAGS:
            yield Violation((field,), f"{name} cannot be set here: {_OWN_FLAGS[name]}")
        elif not re.fullmatch(r"[a-z][\w.-]*", flag):
            yield Violation(
                (field,), f"{quoted(flag)} is no name of a flag; write it without dashes in front, as name: value"
            )


def _placeholders(formatter: Formatter, section: str) -> Iterator[Violation]:
    for name, field in schema("submission")["properties"]["formatter"]["properties"].items():
        if not (known := field.get("x-placeholders")):
            continue
        template = getattr(formatter, name)
        listed = ", ".join(f"{{{placeholder}}}" for placeholder in known)
        unknown = [found for found in dict.fromkeys(_PLACEHOLDER.findall(template)) if found not in known]
        if unknown:
            shown = " or ".join(quoted(f"{{{found}}}") for found in unknown[:10])
            yield Violation(((section, name),), f"{name} has no placeholder {shown}; it has {listed}")
        elif "message" in known and "{message" not in template.replace(" ", ""):
            message = f"{name} has no {{message}}, so every such message is dropped; add it"
            # A reward model may be meant to see one side alone.
            yield Violation(((section, name),), message, "error" if section == "formatter" else "warning")
        either = "|".join(known)
        if near := re.search(
            rf"\{{\{{(?:{either})\}}\}}|\{{ +(?:{either}) *\}}|\{{(?:{either})[ !:.\[][^{{}}]*\}}", template
        ):
            message = f"{quoted(near[0])} in {name} leaves braces in the prompt; the placeholders are exactly {listed}"
            yield Violation(((section, name),), message, "warning")
