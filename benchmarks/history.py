"""What git costs the loop and `status`: by the size of the fleet, and by the length of its history."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from reconciler.core.types.record import Record, ServingRevision, StoredArtifact, dump_yaml
from reconciler.core.types.state import ControllerState, StoredStatus
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository
from reconciler.git.status.history import commit_message

ROUNDS = 7
SUBMISSION = "model_repo: acme/chat-{number}\nquantization: fp8\nredeploy: {redeploy}\n"


class Site:
    """A bare repository whose submissions all have records, and a loop's view of it."""

    def __init__(self, folder: Path, submissions: int, commits: int) -> None:
        self.folder, self.remote, self.edits = folder, folder / "fleet.git", itertools.count(1)
        subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", self.remote], check=True)
        files = {f"submissions/m{n}.yaml": SUBMISSION.format(number=n, redeploy=0) for n in range(submissions)}
        self._import(_commit("main", "Add the fleet", files, None))
        with closing(self.open("first")) as repository:
            repository.fetch()
            self.entries = _entries(repository)
            repository.record(self.entries)
        self._import("".join(self._history(commits - 1)))
        subprocess.run(["git", "-C", self.remote, "repack", "-adq"], check=True)
        self.loop = self.open("loop")
        self.loop.fetch()
        self.loop.desired(set(), False)

    def open(self, name: str) -> Repository:
        return Repository(self.folder / name, Remote(str(self.remote)))

    def figures(self) -> dict[str, float]:
        self.push()
        entry = self.entries["m0"]
        changed = replace(entry, record=replace(entry.record, message=f"Edit {next(self.edits)}."))
        return {
            "Fetch after a one-file push": _timed(self.loop.fetch),
            "Then the desired fleet": _timed(lambda: self.loop.desired(set(), False)),
            "One status commit, pushed": _timed(lambda: self.loop.record({"m0": changed})),
        }

    def cold_read(self) -> None:
        with closing(self.open("loop")) as repository:
            repository.fetch()

    def status(self, state: str) -> None:
        command = [sys.executable, "-m", "reconciler", "--state-dir", str(self.folder / state), "status"]
        subprocess.run([*command, "--repo", self.remote], check=True, capture_output=True)

    def push(self) -> None:
        text = SUBMISSION.format(number=1, redeploy=next(self.edits))
        self._import(_commit("main", "Redeploy", {"submissions/m1.yaml": text}, "refs/heads/main^0"))

    def _history(self, commits: int) -> Iterator[str]:
        for number, entry in zip(range(commits), itertools.cycle(self.entries.values())):
            record = replace(entry.record, message=f"Transition {number}.")
            files = {f"status/{record.submission_id}.yaml": dump_yaml(record).decode()}
            yield _commit("status", commit_message([record]), files, None if number else "refs/heads/status^0")

    def _import(self, script: str) -> None:
        command = ["git", "-C", str(self.remote), "fast-import", "--quiet", "--date-format=now"]
        subprocess.run(command, input=script.encode(), check=True)


def _commit(branch: str, message: str, files: dict[str, str], parent: str | None) -> str:
    head = f"commit refs/heads/{branch}\ncommitter author <author@localhost> now\ndata {len(message)}\n{message}\n"
    changes = "".join(f"M 100644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items())
    return head + (f"from {parent}\n" if parent else "") + changes


def _entries(repository: Repository) -> dict[str, StoredStatus]:
    desired, entries = repository.desired(set(), False), {}
    for id, submission in desired.submissions.items():
        record = Record(
            submission_id=id,
            status="deployed",
            stage=None,
            reason="Deployed",
            message="It passed its gates and takes traffic.",
            source_commit=repository.tip,
            timestamp="2026-01-02T03:04:05Z",
            model_repo=submission.model_repo,
            generation_params=submission.generation_params,
            artifact=StoredArtifact("a" * 24, f"s3://models/{id}", 10**9),
            serving=ServingRevision(id, f"http://{id}", id, "b" * 40, "c" * 24),
        )
        entries[id] = StoredStatus(
            record, ControllerState(desired.versions[id], rendered="d"), ({"kind": "Service", "name": id},)
        )
    return entries


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _round(site: Site, number: int) -> dict[str, float]:
    figures = site.figures() | {"All records, read by a new loop": _timed(site.cold_read)}
    if number < 3:
        site.status("warm")
        figures["`status`"] = _timed(lambda: site.status("warm"))
        figures["The first `status` on a machine"] = _timed(lambda: site.status(f"cold{number}"))
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sizes = ((100, 100), (100, 10_000), (1000, 100))
        sites = [Site(Path(scratch, str(number)), *size) for number, size in enumerate(sizes)]
        rounds = [[_round(site, number) for site in sites] for number in range(ROUNDS)]  # in turns, to share the noise
        for site in sites:
            site.loop.close()
    print("| | 100 submissions, 100 commits | 10,000 commits | 1,000 submissions |\n|---|---|---|---|")
    for name in rounds[0][0]:
        base, *others = (statistics.median(r[n][name] for r in rounds if name in r[n]) for n in range(len(sizes)))
        cells = (f"{seconds * 1000:.0f} ms ({seconds / base:.1f} times)" for seconds in others)
        print(f"| {name} | {base * 1000:.0f} ms | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
