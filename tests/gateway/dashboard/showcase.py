"""A made-up fleet of 300 submissions, with one in every state that the pages tell apart."""

import socket
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from random import Random

import msgspec

from reconciler.backends.local import files
from reconciler.checks.gates.evaluation.verdict import Evaluation, FailedCase
from reconciler.checks.gates.stress.verdict import Stress
from reconciler.core.digests import digest
from reconciler.core.types.artifact import Model
from reconciler.core.types.measures import Latency
from reconciler.core.types.plans import Pin
from reconciler.core.types.record import timestamp_of
from reconciler.core.types.routes import Canary, Counts, Split, StepCounts, Verdict
from reconciler.core.types.sleep import Sleep
from reconciler.spec.defaults import build_submission
from reconciler.stored.v1.sleep import store_sleep
from tests.gateway.dashboard.stage import Stage, adapter_of, entry_of, promoted_with
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED

SETTINGS = "name: storytellers\nkubernetes: {gpus: [{name: NVIDIA L4, price_per_hour: 0.7}]}\n"
L4 = {"NVIDIA L4": 1}
TIMINGS = {"resolve": 1.2, "pack": 214, "deploy": 96, "gate": 41}
# The submissions whose pages are worth a look, by state.
STATES = {
    "serving": "muse-8b_v2",
    "update-failed": "support-8b_v3",
    "update-pending": "scribe-8b_v7",
    "down": "quill-8b_v1",
    "asleep": "legal-lora_v1",
    "failed": "bard-70b_v1",
    "inactive": "pebble-3b_v5",
    "commit-not-seen": "mended_v1",
}
LOST = (
    FailedCase(
        "refund", "Can I return an opened box?", 'contains "30 days"', "No.", "Yes, within 30 days of delivery."
    ),
    FailedCase("order", "Where is order 1182?", "is JSON", "It is on its way! " * 12, '{"order": 1182, "sent": true}'),
    FailedCase("vat", "What is the VAT on 80 euros?", 'contains "15.20"', "About 16 euros."),
)


@contextmanager
def showcase(folder):
    """Yields the fleet's gateway."""
    with Scripted("Once upon a time, in reply") as server, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))  # it never listens
        stage, random = Stage(folder, SETTINGS), Random(0)
        plain = [_deployed(f"muse-8b_v{number}", random) for number in range(1, 282)]
        loras = [adapter_of(_deployed(f"tone-lora_v{number}", random), "acme/base-8b") for number in range(1, 11)]
        sleeper = adapter_of(_deployed(STATES["asleep"], random), "acme/law-8b", replicas=0)
        down, updated, others = _deployed(STATES["down"], random), _updated(random), _not_deployed()
        entries = [*plain, *loras, sleeper, down, *updated, *others]
        stage.commit({"routes/chat.yaml": "to: muse-8b_v10\ncanary: {steps: [5, 25, 50]}\n"})
        stage.submit(*(entry.record.submission_id for entry in entries))
        stage.record(*entries)
        stage.commit({f"submissions/{STATES['commit-not-seen']}.yaml": "model_repo: acme/mended\n"})
        stage.serve(server.url, *plain, *loras, *updated, sleeper)
        stage.serve(f"http://127.0.0.1:{dead.getsockname()[1]}", down)
        note = Sleep(sleeper.state.promotion.plan.name, "asleep", time.time() - 5000)
        files.write(stage.home.live / "sleeps" / f"{note.workload}.json", store_sleep(note))
        _routes(stage)
        rated = [entry.record.submission_id for entry in plain[:12]]
        stage.vote(Counter(tuple(random.sample(rated, 2)) for _ in range(3000)))
        with stage.gateway() as front:
            yield front


def _stress(p50):
    percentiles = {"5": p50 * 0.6, "25": p50 * 0.8, "50": p50, "75": p50 * 1.2, "90": p50 * 1.5, "99": p50 * 2.1}
    return msgspec.to_builtins(Stress(30, 0, percentiles, p50, 1, 4, 0))


def _deployed(id, random):
    model = Model(f"acme/{id.partition('_')[0]}", digest(id)[:40], "LlamaForCausalLM", 8 * 10**9)
    entry = entry_of(
        id,
        gpus=L4,
        model_repo=model.repo,
        revision=model.commit,
        model_architecture=model.architecture,
        model_num_parameters=model.num_parameters,
        model_size="8B",
        quantization="fp8",
        gates={"stress": _stress(random.uniform(0.4, 1.6))},
        timings=TIMINGS,
        latencies=tuple(Latency(size, 2 * size**0.7, 0.5, size**0.3 / 2, size**0.3) for size in (1, 2, 4, 8, 16)),
        best_throughput=2 * 8**0.7,
        timestamp=timestamp_of(time.time() - random.uniform(600, 3e6)),
    )
    file = build_submission(id, {"model_repo": model.repo, "quantization": "fp8"} | FORMATTED)
    return promoted_with(entry, {"pin": Pin(model, None, 0)}, submission=file, source_commit=digest(id, 1)[:40])


def _updated(random):
    summary = "It passed 37 of 40 cases, and is worse than the revision that serves (lost 2, won 0)."
    figures = msgspec.to_builtins(Evaluation(40, 37, 0.925, summary, lost=2, won=0, failures=LOST))
    new = {"model_repo": "acme/retrained", "revision": "c0ffee" * 6, "latencies": (), "best_throughput": None}
    failed = {"status": "failed", "stage": "gate", "reason": "Regressed", "message": summary}
    failed["gates"] = {"stress": _stress(2.4), "eval": figures}
    pending = {"status": "pending", "stage": "pack", "reason": "Packing", "message": "Packing the weights."}
    pending |= {"gates": {}, "timings": {"resolve": 1.1}}
    changes = {STATES["update-failed"]: failed, STATES["update-pending"]: pending}
    entries = ((_deployed(id, random), fields) for id, fields in changes.items())
    return [replace(entry, record=replace(entry.record, **new, **fields)) for entry, fields in entries]


def _not_deployed():
    log = "It ran out of GPU memory. Raise gpu_count.\nThe log ends:\n  torch.OutOfMemoryError: CUDA out of memory"
    waiting = {"stage": "deploy", "reason": "WaitingForGpus", "message": "Waiting its turn for 1 more GPU.", "gpus": L4}
    timings = {"resolve": 1.4, "pack": 900}
    return [
        entry_of(STATES["failed"], "failed", L4, stage="deploy", reason="OutOfMemory", message=log, timings=timings),
        entry_of(STATES["inactive"], "inactive", message="No service runs.", timings={"resolve": 1}),
        entry_of(STATES["commit-not-seen"], "failed", stage="resolve", reason="ModelNotFound", message="No such repo."),
        *(entry_of(f"next-8b_v{number}", "pending", since=time.time() - 300 / number, **waiting) for number in (1, 2)),
    ]


def _routes(stage):
    first = StepCounts(5, Counts(212, 1), Counts(4031, 17))
    canary = Canary("c", {"muse-8b_v10": 100}, "", 25, time.time() - 130, None, (first,))
    stage.route(Split("chat", {"muse-8b_v2": 100}, canary), "pending", "Canary")
    message = "muse-8b_v4 fails more often than muse-8b_v3, and was rolled back."
    steps = first, StepCounts(25, Counts(240, 38), Counts(731, 2))
    verdict = Verdict("RolledBack", {"muse-8b_v4": 100}, message, steps)
    stage.route(Split("stories", {"muse-8b_v3": 100}, verdict=verdict), "failed", "RolledBack", message)
    stage.route(Split("help", {STATES["update-failed"]: 80, STATES["down"]: 20}))
