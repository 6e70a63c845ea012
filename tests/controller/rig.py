"""The real controller over a real git repository, with every effect seen and the invariants checked on every pass."""

import subprocess
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import yaml

from reconciler.controller.controller import Controller
from reconciler.controller.observers.traffic import NoTraffic
from reconciler.controller.platform import Platform
from reconciler.faults import Outage
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository
from reconciler.spec.defaults import overlay
from tests.controller.invariants import Checker, Pass
from tests.controller.memory import (
    Clock,
    MemoryBackend,
    MemoryProbes,
    MemoryRatings,
    MemoryStore,
    MemoryTasks,
    MemoryTraffic,
)

READS = {"observe", "list", "fetch"}
WRITES = {"start_job", "delete_job", "start_workload", "update_workload", "delete_workload", "promote", "withdraw"}
WRITES |= {"apply_split", "delete_split", "note_sleep", "delete_sleep", "delete", "record"}


class Killed(BaseException):
    pass


class _Spy:
    def __init__(self, real, rig):
        self._real, self._rig = real, rig

    def __getattr__(self, name):
        found = getattr(self._real, name)
        return partial(self._rig.perform, name, found) if name in READS | WRITES else found


class _TaskSpy:
    """A pass that raises gives no decision, but may have started a gate."""

    def __init__(self, real, rig):
        self._real, self._rig = real, rig

    def __getattr__(self, name):
        return getattr(self._real, name)

    def start(self, plan, *arguments):
        if plan.ref.kind == "gate":
            self._rig.gated.append(plan)
        self._real.start(plan, *arguments)


class Rig:
    """`faults` makes a method of the backend, the store or git raise. `counts` are the effects so far."""

    traffic = NoTraffic()

    def __init__(self, folder, connect, make_tasks, clock=time.time, foreign=lambda: None, **settings):
        self.folder = folder
        self.faults, self.counts, self.kill_after, self.gates = {}, Counter(), None, 0
        self.platform = self.controller = None
        self.probes, self.ratings = MemoryProbes(clock), MemoryRatings(clock)
        self._connect, self._make_tasks, self._clock = connect, make_tasks, clock
        self._checker, self._settings, self._files = Checker(foreign), {}, {}
        self._init_repository()
        self.configure(**overlay({"name": "test", "loop": {"drain_seconds": 0}}, settings))
        self.restart()

    def restart(self):
        """As after a kill: only git, the store and the live objects are left."""
        self.close()
        self.repository = self._open_repository()
        self.tasks = self._make_tasks()
        self.controller = Controller(_Spy(self.repository, self), self._spied, _TaskSpy(self.tasks, self), self._clock)
        self.probes.tallies, self.controller.probes, self.controller.ratings = {}, self.probes, self.ratings
        self.controller.traffic = self.traffic

    def close(self):
        if self.controller:
            self.controller.close()
            self.repository.close()

    def git(self, *arguments):
        command = ["git", "-c", "user.name=author", "-c", "user.email=author@example.org", *arguments]
        return subprocess.run(command, cwd=self.work, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        for path, text in files.items():
            (self.work / path).parent.mkdir(exist_ok=True)
            (self.work / path).unlink() if text is None else (self.work / path).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "Change the fleet")
        return self.git("rev-parse", "HEAD")

    def configure(self, **settings):
        self._settings = overlay(self._settings, settings)
        return self.write({"reconciler.yaml": yaml.safe_dump(self._settings)})

    def submit(self, *ids, **fields):
        """Writes the submissions anew."""
        text = yaml.safe_dump({"model_repo": "acme/tiny"} | fields)
        return self.write({f"submissions/{id}.yaml": text for id in ids})

    def delete(self, *ids):
        return self.write({f"submissions/{id}.yaml": None for id in ids})

    def route(self, name="chat", **fields):
        """Writes the route anew or, without fields, deletes it."""
        return self.write({f"routes/{name}.yaml": yaml.safe_dump(fields) if fields else None})

    def revert(self):
        self.git("revert", "--no-edit", "HEAD")

    def record(self, id="a"):
        return self.repository.status.records[id]

    def standing(self, id="a"):
        return self.record(id).status, self.record(id).reason

    @property
    def live(self):
        return self.platform.backend.observe()

    def run_pass(self, allow_prune=False):
        self.writes, self.gated, self.seen, self.read_failed = [], [], {}, False
        decision, entries, tasks = None, None, self.tasks.observe()
        try:
            self.controller.fetch()
            entries, self._routes = self.repository.status.entries, self.repository.status.routes
            decision = self.controller.run_pass(allow_prune=allow_prune)
            self.gates += sum(plan.gate == "stress" for plan in self.gated)
            return decision
        finally:
            if "list" in self.seen:
                self._check(decision, entries, tasks, allow_prune)
            else:
                assert not self.writes, "wrote after a failed read"

    def run_until(self, condition, allow_prune=False, seconds=120):
        end = time.monotonic() + seconds
        while not condition(self.run_pass(allow_prune)):
            assert time.monotonic() < end, [entry.record for entry in self.repository.status.entries.values()]
            self.wait()

    def settle(self, allow_prune=False):
        """Runs until converged, and returns the effects that it took."""
        before, gates = self.counts.copy(), self.gates
        self.run_until(lambda decision: decision.converged, allow_prune)
        self.run_pass(allow_prune)
        return self.counts - before + Counter(gate=self.gates - gates)

    def reach(self, reason, id="a"):
        self.run_until(lambda _: self.record(id).reason == reason)

    def wait(self):
        time.sleep(0.2)

    def perform(self, name, method, *arguments):
        """Every read and write of the controller comes through here."""
        try:
            if fault := self.faults.get(name):
                raise fault
            result = method(*arguments)
        except Outage:
            self.read_failed |= name in READS
            raise
        if name in READS:
            self.seen[name] = result
        else:
            self.writes.append((name, arguments))
            self.counts[name] += 1
            if self.counts.total() == self.kill_after:
                raise Killed
        return result

    def _init_repository(self):
        self.work = self.folder / "fleet"
        self.work.mkdir(parents=True)
        self.git("init", "--initial-branch=main")

    def _open_repository(self):
        return Repository(self.folder / "mirror.git", Remote(str(self.work)))

    def _spied(self, fleet):
        self.platform = self._connect(fleet)
        return replace(self.platform, backend=_Spy(self.platform.backend, self), store=_Spy(self.platform.store, self))

    def _check(self, decision, entries, tasks, allow_prune):
        fleet = self.repository.fleet
        # A thread may finish between our look at the tasks and the controller's.
        tasks = tasks | self.tasks.observe()
        self._checker.check(
            Pass(
                *(fleet, entries, self.repository.status.entries),
                *(self.seen["observe"], self.live, self.seen["list"], self.platform.store.list()),
                *(tasks, self.writes, decision, self.read_failed),
                released=allow_prune or (fleet.settings.prune.allow and self.repository.tip),
                budget=self.platform.gpu_budget,
                probes=self.probes.seen,
                gated=self.gated,
                arena=self.ratings.seen,
                gates=self.controller.gates,
                routes_before=self._routes,
                traffic=self.controller.world.traffic,
            )
        )


class MemoryRig(Rig):
    """A second passes between two passes, and in it whatever runs comes to its end."""

    def __init__(self, folder, gpu_budget=None, **settings):
        self.clock, self.store = Clock(), MemoryStore()
        self.backend = MemoryBackend(self.store, self.clock)
        self.tasks, self._waits = MemoryTasks(self.clock), 0
        self.traffic = MemoryTraffic(self.backend, self.clock)
        platform = Platform(self.backend, self.store, gpu_budget=gpu_budget)
        super().__init__(folder, lambda _: platform, lambda: self.tasks, self.clock, **settings)

    def wait(self):
        self._waits += 1
        assert self._waits < 500, [entry.record for entry in self.repository.status.entries.values()]
        self.clock.now += 1
        self.backend.tick()
        self.tasks.tick()
        self.probes.tick()
        self.traffic.tick()

    def spend(self, seconds, passes=3):
        for _ in range(passes):
            self.clock.now += seconds / passes
            self.wait()
            self.run_pass()
