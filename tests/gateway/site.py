"""A local fleet whose addresses are written by hand, with a gateway in front."""

import subprocess
from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import httpx
import msgspec
import openai

from reconciler.backends.local import files
from reconciler.checks.gates.stress.verdict import Stress
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.digests import digest
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Pin, WorkloadPlan
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Promotion
from reconciler.gateway.app import serving_in_thread
from reconciler.gateway.guard import Limits
from reconciler.gateway.routing.table import RouteTable
from reconciler.git.plumbing.remote import Remote
from reconciler.spec.defaults import build_submission
from reconciler.stored.v1.promotion import store_promotion
from reconciler.stored.v1.routes import store_split
from reconciler.stored.v1.sleep import store_sleep

FORMATTED = {"formatter": {"truncate_by_message": False}}


def promotion_of(id, service, **fields):
    pin = Pin(Model("acme/tiny", "0" * 40, None, 1), None, 0)
    plan = WorkloadPlan(service, "1", id, pin, digest(id)[:24], 0, {}, {}, None)
    submission = build_submission(id, {"model_repo": "acme/tiny"} | fields)
    return Promotion(
        submission,
        plan,
        digest(fields),
        {"stress": msgspec.to_builtins(Stress(1, 0, {}, None, 1, 0, 0))},
        {},
        None,
        None,
    )


class Site:
    def __init__(self, folder):
        self.fleet = folder / "fleet"
        self.home = StateDirectory(folder / "state", Remote(str(self.fleet)), folder)
        (self.fleet / "submissions").mkdir(parents=True)
        self._git("init", "--quiet")
        self.commit({"reconciler.yaml": "name: test\n", "submissions/new.yaml": "model_repo: acme/tiny\n"})

    def commit(self, texts):
        for path, text in texts.items():
            (self.fleet / path).parent.mkdir(exist_ok=True)
            (self.fleet / path).write_text(text)
        self._git("add", "--all")
        self._git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--no-gpg-sign", "-qm", "Change")

    def promote(self, id, url, tokenizer=None, plan=None, **fields):
        """`plan` has fields of the workload's plan. Returns the workload's name."""
        port = urlsplit(url).port
        promotion = promotion_of(id, f"{id}-{port}", **fields)
        promotion = replace(promotion, plan=replace(promotion.plan, **plan or {}))
        if tokenizer:
            artifact = self.home.path / "store/test" / promotion.plan.weights
            artifact.mkdir(parents=True, exist_ok=True)
            (artifact / "tokenizer.json").write_bytes(tokenizer.read_bytes())
        files.write(self.home.live / "services" / promotion.plan.name / "spec.json", {"port": port})
        files.write(self.home.live / "addresses" / f"{id}.json", store_promotion(promotion))
        return promotion.plan.name

    def note(self, workload, state, message=""):
        """Writes a workload's sleep note, or with no state deletes it."""
        path = self.home.live / "sleeps" / f"{workload}.json"
        files.write(path, store_sleep(Sleep(workload, state, 1, message))) if state else path.unlink()

    def split(self, split):
        files.write(self.home.live / "routes" / f"{split.name}.json", store_split(split))

    @contextmanager
    def gateway(self, access_log=None, **limits):
        with (
            closing(RouteTable(self.home, None)) as table,
            serving_in_thread(table, Limits(**limits), access_log) as url,
            closing(Front(url, table)) as front,
        ):
            yield front

    def _git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.fleet, check=True)


class Front:
    def __init__(self, url, table=None):
        self.url, self.table = url, table
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=60, verify=False)
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0)

    def close(self):
        self.http.close()
        self.openai.close()

    def chat(self, model="a", text="Hi", **fields):
        return self.openai.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **fields)

    def metric(self, line):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(each.rpartition(" ")[2]) for each in lines if each.startswith(f"reconciler_gateway_{line}"))
