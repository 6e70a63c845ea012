"""What sharing saves, and what sleep costs: joining against a full rollout, waking, and a thousand adapters."""

import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from benchmarks.passes import converged_pass
from tests.adapters import make_adapter, smol_folder
from tests.cli.user import scratch_user, until
from tests.gateway.test_sleeping import gateway

ROUNDS = 3
ADAPTERS = 1000
FILE = """\
model_repo: acme/{repo}
quantization: fp8
generation_params: {{temperature: {temperature}}}
gates: {{stress: {{requests: 1, concurrency: 1, rounds: 1}}}}
serving: {serving}
"""
SHARES, SLEEPS = "{share: true}", "{replicas: 0, idle_seconds: 2}"


def live_folder(user):
    return until(lambda: next(user.scratch.glob("state/**/live"), None))


def seconds_until_live(user, id, repo, temperature=1.0, serving=SHARES):
    """From the commit to the address, less the gates. An adapter's wait for its delivery counts."""
    (user.folder / f"submissions/{id}.yaml").write_text(
        FILE.format(repo=repo, temperature=temperature, serving=serving)
    )
    user.commit()
    began, address = time.monotonic(), live_folder(user) / f"addresses/{id}.json"
    until(address.exists)
    seconds, promotion = time.monotonic() - began, json.loads(address.read_text())
    until(lambda: user.records()[id]["status"] == "deployed")
    delivery = promotion.get("gates", {}).get("adapter", {}).get("delivery_seconds", 0)
    return seconds - promotion["timings"]["gate"] + delivery


def remove(user, *ids):
    user.git("rm", *(f"submissions/{id}.yaml" for id in ids))
    user.commit()
    until(lambda: not user.processes("reconciler.engine"))


def joining(user):
    """Each round starts with nothing packed."""
    for round in range(ROUNDS):
        ids = [f"{name}{round}" for name in ("first", "variant", "adapter")]
        full = seconds_until_live(user, ids[0], "smol")
        variant = seconds_until_live(user, ids[1], "smol", 0.5)
        seconds_until_live(user, ids[2], "lora0")
        yield full, variant, seconds_until_live(user, f"next{round}", "lora1")
        user.git("rm", f"submissions/next{round}.yaml")
        user.commit()
        until(lambda: user.records()[f"next{round}"]["status"] == "torndown")  # noqa: B023
        remove(user, *ids)
        until(lambda: not any(user.scratch.glob("state/**/store/*/*/*.json")))


def waking(user, front):
    """The server's own start, from its process to its first answer, and what a held request waits beyond that."""

    def ask():
        began = time.time()
        front.http.post(
            "/v1/completions", json={"model": "sleeper", "prompt": "Hello", "max_tokens": 1}
        ).raise_for_status()
        return began, time.time()

    def is_healthy():
        with suppress(httpx.TransportError):
            return client.get(f"{serving['url']}/health").is_success

    seconds_until_live(user, "sleeper", "smol", serving=SLEEPS)
    serving = user.records()["sleeper"]["serving"]
    spec = live_folder(user) / f"services/{serving['name']}/spec.json"
    with ThreadPoolExecutor() as pool, httpx.Client(trust_env=False) as client:
        for _ in range(ROUNDS):
            until(lambda: not spec.exists())
            held = pool.submit(ask)
            until(spec.exists)
            until(is_healthy)
            start = time.time() - json.loads(spec.read_text())["started"]["at"]
            began, ended = held.result()
            yield start, ended - began - start


def main():
    with tempfile.TemporaryDirectory(prefix="reconciler-bench-") as folder:
        models = Path(folder, "models/acme")
        models.mkdir(parents=True)
        (models / "smol").symlink_to(smol_folder())
        for seed in range(2):
            make_adapter(models / "smol", models / f"lora{seed}", base_repo="acme/smol", seed=seed)
        with scratch_user(Path(folder)) as user:
            user.init(models.parent)
            user.commit()
            with user.background("run"), gateway(user, "gateway") as front:
                full, variant, adapter = map(statistics.median, zip(*joining(user), strict=True))
                start, added = zip(*waking(user, front), strict=True)
        print("| | Seconds | Of a full rollout |\n|---|---|---|")
        for name, seconds in (("A full rollout", full), ("A variant joins", variant), ("An adapter joins", adapter)):
            print(f"| {name} | {seconds:.2f} | {seconds / full:.2f} |")
        print(f"\nThe server starts in {statistics.median(start):.1f} s, and waking adds at most {max(added):.2f} s.")

        fleets = {
            "Submissions of their own": "model_repo: acme/chat{}\n",
            "Adapters of one base": "model_repo: acme/lora-{}x8\n",
            "The same, asleep": "model_repo: acme/lora-{}x8\nserving: {{replicas: 0, idle_seconds: 1}}\n",
        }
        print(
            f"\n| {ADAPTERS:,} | CPU to converge, s | A converged pass with its fetch, ms |\n|---|---|---|", flush=True
        )
        for index, (name, file) in enumerate(fleets.items()):
            began = time.process_time()
            [whole, _] = converged_pass(Path(folder, str(index)), ADAPTERS, file).values()
            print(f"| {name} | {time.process_time() - began:.1f} | {1000 * whole:.1f} |", flush=True)


if __name__ == "__main__":
    main()
