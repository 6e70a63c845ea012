"""`reconciler pack` beside llmcompressor and plain copies, as whole processes. Needs 25 GB under TMPDIR.

`python -m benchmarks.pack [ROUNDS [far|folder|memory ...]]`. The ways take turns, and a table has the median of each.
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.far_link import far
from benchmarks.pack_hub import COMMIT, serving
from reconciler.lanes import DEFAULT_MEMORY_MIB, LEAST_MEMORY_MIB
from tests.minio import Minio
from tests.tools import rclone

PYTHON = [sys.executable, "-c"]
PACK = [str(Path(sys.executable).with_name("reconciler")), "pack"]
RIVAL = [sys.executable, "-m", "benchmarks.pack_rivals"]
# A child starts with its parent's peak memory as its own, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""
FAR = (20e6, 0.05)
RECIPES = ("fp8", "int8", "int4")


class Cost(NamedTuple):
    seconds: float
    cpu: float
    mib: float


Way = tuple[list[object], dict[str, str]]


def measure(command: list[object], env: dict[str, str]) -> Cost:
    os.sync()
    run = subprocess.run([*PYTHON, MEASURE, *map(str, command)], env=os.environ | env, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr[-3000:])
    return Cost(*map(float, run.stdout.split()))


def in_turns(ways: dict[str, Way], rounds: int, clear: Callable[[], object]) -> list[Cost]:
    costs: dict[str, list[Cost]] = {name: [] for name in ways}
    print("\n| Way | Seconds | Range | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
    for _ in range(rounds):
        for name, (command, env) in ways.items():
            costs[name].append(measure(command, env))
            clear()
    results = []
    for name, runs in costs.items():
        seconds, cpu, mib = zip(*runs, strict=True)
        results.append(cost := Cost(median(seconds), median(cpu), max(mib)))
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"| {name} | {cost.seconds:.2f} | {spread} | {cost.cpu:.1f} | {cost.mib:,.0f} |", flush=True)
    return results


def generate(folder: Path, copies: int, *options: str) -> str:
    subprocess.run([sys.executable, "-m", "benchmarks.pack_model", folder, str(copies), *options], check=True)
    return f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e9:.2f} GB"


@contextmanager
def linked(model: Path, minio: Minio, limits: tuple[float, float], scratch: Path) -> Iterator[dict[str, str]]:
    """The environment of a process that reaches a Hub with `model`, and S3, through connections with `limits`."""
    with serving(model) as near, far(near, *limits) as hub, far(minio.url, *limits) as s3:
        cache = {"HF_HUB_CACHE": str(scratch / "cache"), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        yield minio.env | cache | {"HF_ENDPOINT": hub, "AWS_ENDPOINT_URL": s3, "AWS_ENDPOINT_URL_S3": s3}


def emptying(minio: Minio, scratch: Path) -> Callable[[], None]:
    minio.client().create_bucket(Bucket="bench")

    def clear() -> None:
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        for key in minio.contents("bench"):
            minio.client().delete_object(Bucket="bench", Key=key)

    return clear


def by_rclone(model: Path, env: dict[str, str], scratch: Path) -> Way:
    (scratch / "names").write_text("".join(f"{path.name}\n" for path in model.iterdir()))
    command: list[object] = [rclone(), "copy", ":http:", ":s3:bench/m", "--config=", "--no-traverse"]
    command += [f"--http-url={env['HF_ENDPOINT']}/acme/m/resolve/{COMMIT}/", f"--files-from={scratch / 'names'}"]
    command += ["--s3-provider=Minio", "--s3-env-auth", f"--s3-endpoint={env['AWS_ENDPOINT_URL']}"]
    command += ["--s3-no-check-bucket", "--s3-chunk-size=8M", "--s3-upload-concurrency=16", "--multi-thread-streams=16"]
    return command, env


def from_afar(scratch: Path, rounds: int) -> Iterator[str]:
    model, single = scratch / "model", scratch / "single"
    generate(model, 1), generate(single, 1, "--one-file")
    ours = [*PACK, "acme/m", "--quantization", "fp8", "--to", "s3://bench/m"]
    with (
        Minio(scratch / "minio") as minio,
        linked(model, minio, FAR, scratch) as slow,
        linked(single, minio, FAR, scratch) as slow_single,
        linked(model, minio, (math.inf, 0), scratch) as fast,
    ):
        ways: dict[str, Way] = {
            "`reconciler pack`, `fp8`": (ours, slow),
            "The same, of a model in one file": (ours, slow_single),
            "The same, with no limits": (ours, fast),
            "`snapshot_download`, `oneshot`, boto3": ([*RIVAL, "script", "acme/m", "bench"], slow),
            "A copy by rclone, 32 connections each way": by_rclone(model, slow, scratch),
        }
        limited, _, free, script, copy = (cost.seconds for cost in in_turns(ways, rounds, emptying(minio, scratch)))
    yield f"From afar, time against no limits | {limited / free:.2f} times | at most 1.3"
    yield f"From afar, speed against the three steps | {script / limited:.1f} times | at least 3"
    yield f"From afar, time against rclone | {limited / copy:.2f} times | about 1.25"


def from_a_folder(scratch: Path, rounds: int) -> Iterator[str]:
    model, out, offline = scratch / "model", scratch / "out", {"HF_HUB_OFFLINE": "1"}
    generate(model, 1)
    ways: dict[str, Way] = {}
    for recipe in RECIPES:
        ours = [*PACK, model, "--quantization", recipe, "--to"]
        measure([*ours, scratch / recipe], offline)
        ways[f"`{recipe}`: `reconciler pack`"] = ([*ours, out], offline)
        ways[f"`{recipe}`: `oneshot`"] = ([*RIVAL, "oneshot", model, out, recipe], offline)
        ways[f"`{recipe}`: hashing input and output"] = ([*RIVAL, "hashing", model, scratch / recipe], offline)
    costs = iter(in_turns(ways, rounds, lambda: shutil.rmtree(out, ignore_errors=True)))
    for recipe, pack, oneshot, hashing in zip(RECIPES, costs, costs, costs, strict=True):
        measured = f"{oneshot.seconds / pack.seconds:.1f} times; {pack.seconds / hashing.seconds:.1f} times"
        yield f"`{recipe}`: speed against `oneshot`; time against hashing | {measured} | at least 5, or at most 1.5"


def of_a_large_model(scratch: Path, _: int) -> Iterator[str]:
    size, settings = generate(scratch / "model", 10), (DEFAULT_MEMORY_MIB, LEAST_MEMORY_MIB)
    ours = [*PACK, "acme/m", "--quantization", "fp8", "--to", "s3://bench/m"]
    with (
        Minio(scratch / "minio") as minio,
        linked(scratch / "model", minio, FAR, scratch) as slow,
        linked(scratch / "model", minio, (math.inf, 0), scratch) as fast,
    ):
        # The least setting has room for few connections, so it gets a fast link here.
        least = f"--memory-mib={LEAST_MEMORY_MIB}"
        ways: dict[str, Way] = {
            f"{size} from afar": (ours, slow),
            f"{size}, no limits, `{least}`": ([*ours, least], fast),
        }
        costs = in_turns(ways, 1, emptying(minio, scratch))
    for setting, cost in zip(settings, costs, strict=True):
        yield f"Memory for {size} | {cost.mib:,.0f} MiB | at most {setting:,}"


PARTS = {"far": from_afar, "folder": from_a_folder, "memory": of_a_large_model}

if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start")
    rows: list[str] = []
    for part in sys.argv[2:] or PARTS:
        with tempfile.TemporaryDirectory(prefix="reconciler-bench-") as name:
            rows += PARTS[part](Path(name), int(sys.argv[1]) if sys.argv[1:] else 3)
    print("\n| | Measured | Target |\n|---|---|---|", *(f"| {row} |" for row in rows), sep="\n")
