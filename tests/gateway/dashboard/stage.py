"""A site whose records and votes are written by hand too."""

from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit
from uuid import uuid4

from reconciler.arena.access import Arena
from reconciler.arena.votes import Vote
from reconciler.backends.local import files
from reconciler.core.arena.tracking import revision_of
from reconciler.core.types.record import Record
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import ArenaState, ControllerState, StoredStatus
from reconciler.spec.defaults import build_submission
from reconciler.spec.route import route_id
from reconciler.stored.v1.promotion import store_promotion
from reconciler.stored.v1.submission import version_of
from tests.gateway.site import FORMATTED, Site, promotion_of

REASONS = {"deployed": "Deployed", "inactive": "Inactive", "torndown": "TornDown"}


def entry_of(id, status="deployed", gpus=None, since=0.0, **fields):
    """One that is deployed has the promotion that `Site.promote` gives it with a formatter, on `gpus` by kind."""
    fields = {"stage": None, "reason": REASONS.get(status), "message": "", "gpu_counts": gpus or {}} | fields
    fields = {"timestamp": "2026-01-02T03:04:05Z", "model_repo": "acme/tiny", "source_commit": ""} | fields
    memory = ControllerState(since=since)
    if status == "deployed":
        promotion = promotion_of(id, id, **FORMATTED)
        plan = replace(promotion.plan, gpus=sum(fields["gpu_counts"].values()), gpu_counts=fields["gpu_counts"])
        revision = revision_of(promotion, None)
        memory = ControllerState(
            promotion=replace(promotion, plan=plan, gates=fields.get("gates", promotion.gates)),
            arena=ArenaState(revision, "", revision, 0, 1.0),
        )
    return StoredStatus(Record(submission_id=id, status=status, **fields), memory)


def promoted_with(entry, plan=None, **changes):
    """The entry with `changes` to its promotion, and `plan` to the promotion's plan."""
    promotion = entry.state.promotion
    promotion = replace(promotion, plan=replace(promotion.plan, **plan or {}), **changes)
    return replace(entry, state=replace(entry.state, promotion=promotion))


def adapter_of(entry, base, **serving):
    """The entry as an adapter on the workload of the repo `base`."""
    id, pin = entry.record.submission_id, entry.state.promotion.plan.pin
    model = replace(pin.model, repo=f"acme/{id}", rank=8, base=replace(pin.model, repo=base))
    plan = {"name": f"shared-{base.partition('/')[2]}", "pin": replace(pin, model=model), "base_artifact": "b" * 24}
    entry = replace(entry, record=replace(entry.record, model_repo=model.repo))
    return promoted_with(entry, plan, submission=build_submission(id, {"model_repo": model.repo, "serving": serving}))


class Stage(Site):
    def __init__(self, folder, settings="name: test\n"):
        super().__init__(folder)
        (self.fleet / "submissions/new.yaml").unlink()
        self.commit({"reconciler.yaml": settings})

    def submit(self, *ids, subject="Add models"):
        for id in ids:
            (self.fleet / f"submissions/{id}.yaml").write_text("model_repo: acme/tiny\n")
        self._git("add", "--all")
        self._git("-c", "user.name=Ada", "-c", "user.email=ada@localhost", "commit", "--no-gpg-sign", "-qm", subject)

    def record(self, *entries):
        """As caused by the latest commit, and of the files as they are there."""

        def seen(entry):
            version = entry.state.version or version_of(repository.fleet, entry.record.submission_id)
            record = replace(entry.record, source_commit=repository.tip)
            return replace(entry, record=record, state=replace(entry.state, version=version))

        with closing(self.home.open_repository(None)) as repository:
            repository.fetch()
            repository.record({entry.record.submission_id: seen(entry) for entry in entries})

    def route(self, split, status="deployed", reason="Deployed", message=""):
        """Gives a route its address and its record."""
        said = {"status": status, "reason": reason, "message": message, "timestamp": "2026-01-02T03:04:05Z"}
        with closing(self.home.open_repository(None)) as repository:
            repository.fetch()
            version = version_of(repository.fleet, route_id(split.name))
            record = RouteRecord(name=split.name, source_commit=repository.tip, version=version, split=split, **said)
            repository.record({}, {split.name: record})
        self.split(split)

    def serve(self, url, *entries):
        """Gives each entry's promotion its address, on the server at `url`."""
        for promotion in (entry.state.promotion for entry in entries):
            files.write(self.home.live / "services" / promotion.plan.name / "spec.json", {"port": urlsplit(url).port})
            files.write(self.home.live / "addresses" / f"{promotion.submission.id}.json", store_promotion(promotion))

    def vote(self, wins):
        """`wins` says how often the first of a pair beat the second."""
        with (
            closing(self.home.open_repository(None)) as repository,
            closing(Arena(self.home.path, self.home.locate)) as arena,
        ):
            repository.fetch()
            with arena.database(repository.settings) as database:
                pairs = (pair for pair, count in wins.items() for _ in range(count))
                database.add_votes([Vote(uuid4().hex, (winner, ""), (loser, "")) for winner, loser in pairs])
