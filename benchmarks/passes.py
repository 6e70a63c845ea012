"""How the controller's own work grows with a fleet, with no cluster: a first `sync`, and a converged pass."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from reconciler.backends.provider import Platform
from reconciler.controller.controller import Controller
from reconciler.core.sleep.idleness import sleepers_of
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository
from tests.controller.memory import Clock, MemoryBackend, MemoryStore, MemoryTasks, MemoryTraffic
from tests.hub.folders import write_model

ROUNDS = 15


def make_fleet(folder, count, settings, submission):
    (folder / "submissions").mkdir(parents=True)
    (folder / "reconciler.yaml").write_text(settings)
    for number in range(count):
        (folder / f"submissions/chat{number}.yaml").write_text(submission.format(number))
    git = ["git", "-c", "user.name=author", "-c", "user.email=author@example.org"]
    for arguments in (["init", "--initial-branch=main"], ["add", "--all"], ["commit", "--message=Add the fleet"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)


def first_sync(folder, count):
    """The CPU includes git's. Each submission is inactive, and has a model folder of its own to resolve."""
    for number in range(count):
        write_model(folder / f"models/acme/chat{number}")
    settings = f"models: {{folders: [{folder / 'models'}]}}\n"
    make_fleet(folder / "fleet", count, settings, "model_repo: acme/chat{}\nstate: inactive\n")
    command = [sys.executable, "-m", "reconciler", "-C", folder / "fleet", "--state-dir", folder / "state", "sync"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, capture_output=True)
    return {"A first `sync`, s of CPU": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before}


def converged_pass(folder, count, submission="model_repo: acme/chat{}\n"):
    """Over real git and the tests' backend in memory. Each submission is deployed."""
    settings = f"loop: {{max_jobs: {count}, max_rollouts: {count}}}\n"
    make_fleet(folder / "fleet", count, settings, submission)
    clock, store = Clock(), MemoryStore()
    backend, tasks = MemoryBackend(store, clock), MemoryTasks(clock)
    with closing(Repository(folder / "mirror.git", Remote(str(folder / "fleet")))) as repository:
        controller = Controller(repository, lambda _: Platform(backend, store), tasks, clock)
        controller.traffic = MemoryTraffic(backend, clock)
        controller.fetch()
        while not controller.run_pass().converged or sleepers_of(controller.world).keys() & backend.workloads.keys():
            clock.now += 1
            backend.tick()
            tasks.tick()
        assert [entry.record.status for entry in repository.status.entries.values()] == ["deployed"] * count
        seconds = []
        for _ in range(ROUNDS):
            clock.now += 1
            began = time.perf_counter()
            controller.fetch()
            fetched = time.perf_counter()
            assert controller.run_pass().converged
            seconds.append((time.perf_counter() - began, time.perf_counter() - fetched))
    whole, alone = map(statistics.median, zip(*seconds, strict=True))
    return {"A converged pass with its fetch, s": whole, "The pass alone, s": alone}


def main():
    print("| | Submissions | With those | With ten times as many | Growth |\n|---|---|---|---|---|")
    for measure, count in ((first_sync, 100), (converged_pass, 1000)):
        with tempfile.TemporaryDirectory(prefix="reconciler-bench-") as scratch:
            small, large = (measure(Path(scratch, str(size)), size) for size in (count, 10 * count))
        for name, first in small.items():
            print(f"| {name} | {count:,} | {first:.3g} | {large[name]:.3g} | {large[name] / first:.1f} |", flush=True)


if __name__ == "__main__":
    main()
