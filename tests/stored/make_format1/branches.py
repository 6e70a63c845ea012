"""A status branch for each planner, from the release's controller over its backend in memory."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from reconciler.backends.kubernetes.planner import KubernetesPlanner
from reconciler.core.world import Address
from reconciler.loop.platform import Platform
from reconciler.spec.artifact import Anatomy, Model
from reconciler.spec.measures import Fidelity, Latency, Profile, Safety
from saving import printed, save, save_branches
from tests.loop import memory
from tests.loop.memory import HANGS, MemoryBackend, MemoryStore, MemoryTasks
from tests.loop.rig import MemoryRig, Rig

from reconciler.arena.access import Arena
from reconciler.arena.votes import Vote
from reconciler.backends.local.planner import LocalPlanner
from reconciler.faults import Failure

LLAMA = Anatomy(16_060_522_496, 2, 6_979_321_856, 1_376_256, 128, "none", 32, 8, 65_536, 8192, "generate", True, False)
POINTS = Latency(1, 0.5, 2.0, 1.9, 2.4, 0.08, 32.0), Latency(5, 2.0, 2.5, 2.4, 3.1, 0.12, 128.0)
RESULTS = {"score": Safety(0.9, 0.03, 100), "profile": Profile(POINTS, POINTS[1])}
JOB_DIED = Failure("retry", "JobDied", "The job was killed.")
SERVER_DIED = Failure("retry", "ServerDied", "The server ended with exit status 1.")
PUSH_REFUSED = Failure("terminal", "PushRefused", "The token may not write.")
NOT_FOUND = Failure("terminal", "ModelNotFound", "There is no model acme/absent.")
SETTINGS = {
    "name": "demo",
    "loop": {"retries": 1, "backoff_seconds": 0},
    "models": {"publish_to": "ours"},
    "safety": {"scorer": "judge"},
    "monitor": {"failures": 2, "restarts": 1},
    "arena": {"eligibility": {"min_battles": 15}},
}
CLUSTER = {
    "backend": "kubernetes",
    "store": {"url": "s3://models/fleets"},
    "kubernetes": {"namespace": "models", "gpus": ["NVIDIA L40S"], "secrets": {"s3": "s3", "hub": "hub"}},
}
CHAT = {
    "model_repo": "acme/chat",
    "revision": "v1",
    "developer_uid": "ada",
    "model_name": "Chat",
    "quantization": "fp8",
    "reward_model": "judge",
    "profile": True,
    "generation_params": {"temperature": 0.7, "best_of": 4, "stopping_words": ["\n", "</s>"]},
    "formatter": {"response_template": "{bot_name} says:", "truncate_by_message": True},
    "reward_formatter": {"memory_template": ""},
    "serving": {
        "gpu": "NVIDIA L40S",
        "gpu_count": 2,
        "max_replicas": 3,
        "args": {"dtype": "bfloat16", "enforce-eager": True, "gpu-memory-utilization": 0.8, "seed": 1},
    },
    "gates": {
        "stress": {"max_p50_seconds": 2, "max_p99_seconds": 5},
        "fidelity": {"baseline": "base"},
        "safety": {"min_score": 0.8},
    },
}


def arguments_of(plan):
    return plan.manifest.get("args") or plan.manifest["spec"]["template"]["spec"]["containers"][0]["args"]


def model(repo, commit):
    if repo == "acme/judge":
        return Model(repo, commit, "LlamaForSequenceClassification", 7_505_000_000, replace(LLAMA, task="classify"))
    return Model(repo, commit, "LlamaForCausalLM", 8_030_261_248, LLAMA)


class Backend(MemoryBackend):
    """Takes the plans of either planner."""

    def start_job(self, plan, attempt):
        super().start_job(plan, attempt)
        arguments = arguments_of(plan)
        kind = "PackJob" if arguments[0] == "pack" else "Errand"
        self._plans[plan.artifact] = replace(plan, manifest={"kind": kind, "args": arguments})

    def promote(self, promotion):
        address, url = promotion.plan.address, None
        if address:
            url = "http://{name}.{namespace}.svc.cluster.local".format(**address["metadata"])
        self.addresses[promotion.submission.id] = Address(promotion, url, address)


class Tasks(MemoryTasks):
    """A pin has an anatomy, and a gate measures fidelity."""

    def __init__(self, clock):
        super().__init__(clock)
        self._fidelities = {}

    def resolve(self, action, folders):
        found = model(action.repo, memory.commit_of(f"{action.repo}@{action.revision}"))
        self._start(action, lambda: (None, NOT_FOUND) if action.repo == "acme/absent" else (found, None))

    def gate(self, action):
        super().gate(action)
        fidelity = Fidelity(12.4, 2048, 12.1, 1.0248) if action.baseline else Fidelity(12.1, 2048)
        if action.submission.gates.fidelity.baseline and not action.baseline:
            fidelity = replace(fidelity, note="The baseline is not deployed.")
        self._fidelities[action.subject] = fidelity if action.submission.task == "generate" else None

    def observe(self):
        return {key: replace(task, fidelity=self._fidelities.get(key)) for key, task in self._tasks.items()}


class Story(MemoryRig):
    def __init__(self, folder, **settings):
        self.clock, self.store = memory.Clock(), MemoryStore()
        self.backend, self.tasks, self._waits = Backend(self.store, self.clock), Tasks(self.clock), 0
        self.backend.job_fate, self.backend.service_fate = lambda plan: job_fate(plan, self.store), service_fate
        self.backend.report = lambda plan: {"result": RESULTS.get(plan.manifest["args"][0])}
        Rig.__init__(self, folder, self.connect, lambda: self.tasks, self.clock, **settings)

    def connect(self, fleet):
        if fleet.settings.backend == "kubernetes":
            self.backend.planner = KubernetesPlanner(fleet.settings, fleet.templates)
        else:
            uri = "/srv/state/store/demo/{}".format
            self.backend.planner = LocalPlanner("demo", uri, fleet.settings, "NVIDIA L40S")
        return Platform(self.backend, self.store)

    def vote(self, arena, results):
        self.clock.now += 1
        cast = [pair.split(">") for pair, count in results.items() for _ in range(count)]
        entries = self.repository.status.entries
        revisions = {id: entry.record.arena_revision for id, entry in entries.items()}
        said = '{"messages":[{"role":"user","content":"Où est le café?"}],"replies":{"a":"Here.","b":"There."}}'
        votes = [
            Vote(
                f"{self.clock.now:.0f}-{number}",
                *((id, revisions.get(id, "")) for id in pair),
                self.clock.now,
                None if number else said,
            )
            for number, pair in enumerate(cast)
        ]
        with arena.database(self.repository.settings) as database:
            database.add_votes(votes)
        self.settle()


def job_fate(plan, store):
    command, words = plan.manifest["args"][0], " ".join(plan.manifest["args"])
    if command == "pack":
        return HANGS if "acme/packing" in words else JOB_DIED if "acme/unpackable" in words else None
    if command == "publish":
        return PUSH_REFUSED if store.artifacts[plan.artifact.removesuffix("-publish")].quantization == "int8" else None
    return JOB_DIED if "acme/unmeasured" in words else None


def service_fate(plan):
    return {"crashing": SERVER_DIED, "starting": HANGS}.get(plan.submission_id)


def tell(rig, arena):
    rig.ratings.standings = arena.standings
    rig.submit("judge", model_repo="acme/judge", task="classify")
    rig.submit("base", "loser", "slow", "unhealthy", "recovered", "suspended", model_repo="acme/base")
    rig.submit("inactive", model_repo="acme/inactive")
    rig.submit("torndown", "deleted", model_repo="acme/gone")
    rig.submit("typo", model_repo="acme/typo")
    rig.submit("chat", **CHAT)
    rig.submit("unmeasured", model_repo="acme/unmeasured", quantization="int8", profile=True)
    rig.settle()

    rig.submit("chat", **CHAT | {"revision": "v2"})
    rig.submit("slow", model_repo="acme/base", redeploy=1, gates={"stress": {"max_p50_seconds": 0.1}})
    rig.submit("suspended", model_repo="acme/base", suspend=True)
    rig.submit("inactive", model_repo="acme/inactive", state="inactive")
    rig.submit("torndown", model_repo="acme/gone", state="torndown")
    rig.delete("deleted")
    rig.write({"submissions/typo.yaml": "model_repo: acme/typo\nquantisation: fp8\n"})
    rig.submit("absent", model_repo="acme/absent")
    rig.submit("unpackable", model_repo="acme/unpackable")
    rig.submit("crashing", model_repo="acme/base")
    rig.submit("unsafe", model_repo="acme/base", gates={"safety": {"min_score": 0.95}})
    rig.submit("uncompared", model_repo="acme/base", gates={"fidelity": {"baseline": "inactive"}})
    rig.submit("sleeping-judge", model_repo="acme/judge", task="classify", state="inactive")
    rig.submit("waiting", model_repo="acme/base", reward_model="sleeping-judge", generation_params={"best_of": 2})
    rig.settle()

    rig.vote(arena, {"chat>base": 6, "base>chat": 4, "chat>loser": 9, "loser>chat": 1, "base>loser": 8})
    rig.clock.now += 3600
    rig.vote(arena, {"loser>base": 2, "chat>imported": 2, "imported>base": 1, "slow>base": 1})
    rig.configure(arena={"retire": {"after_battles": 20, "keep_best": 1, "protected": ["base", "chat"]}})
    rig.settle()

    silent = {rig.record(id).serving.name for id in ("unhealthy", "recovered")}
    rig.probes.answers = lambda name: name not in silent
    rig.reach("Unhealthy", "recovered")
    silent.remove(rig.record("recovered").serving.name)
    rig.run_until(lambda _: (rig.record("recovered").reason, rig.record("unhealthy").status) == ("Recovered", "failed"))

    rig.submit("packing", model_repo="acme/packing")
    rig.submit("starting", model_repo="acme/base")
    rig.spend(6, passes=6)


def main():
    for name, settings in (("local", {}), ("kubernetes", CLUSTER)):
        folder = Path("/srv", name)
        with closing(Story(folder, **SETTINGS | settings)) as rig, closing(Arena(folder / "state", Path)) as arena:
            tell(rig, arena)
            save_branches(rig, name)
            if name == "local":
                with arena.database(rig.repository.settings) as database:
                    database.open_battle(*((id, rig.record(id).arena_revision) for id in ("chat", "base")), None)
                save("battles/arena.db", (folder / "state/arena.db").read_bytes())
                save("battles/printed/leaderboard.json", printed(rig, "leaderboard", "--format=json"))
                for format in ("csv", "jsonl"):
                    save(f"battles/printed/export.{format}", printed(rig, "battles", "export", f"--format={format}"))


if __name__ == "__main__":
    main()
